//! The operations other than matmul, in the order and with the roundings of ttnn 0.81.1's kernels.
//! Inputs are already in their device formats, and a result has the format of the first input.

mod activation;
mod binary;
mod datapath;
mod functions;
mod norm;
mod reduce;
mod rotary;
mod sdpa;
mod softmax;
mod vector;
mod vector_unit;
mod verified;

pub use activation::{activate, activate_registers};
pub use binary::{product, sum};
pub use datapath::Datapath;
pub use norm::{NormBuffers, NormKernel, NormMethod, RowShards};
pub use rotary::{rotary, rotary_refusal};
pub use sdpa::{AttentionKernel, SdpaShape};
pub use softmax::{MaskKind, ScoreMask, SoftmaxKernel};
