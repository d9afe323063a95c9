//! `ttnn.layer_norm` and `ttnn.rms_norm`. They share their kernels, and only the first takes the mean
//! away before it squares.

mod buffers;
mod kernel;
mod shards;

pub use buffers::NormBuffers;
pub use kernel::{NormKernel, NormMethod};
pub use shards::RowShards;
