//! The operations other than matmul, in the order and with the roundings of ttnn 0.81.1's kernels.
//! Inputs are already in their device formats, and a result has the format of the first input.

mod activation;
mod binary;
mod cache;
mod datapath;
mod functions;
mod gelu;
mod norm;
mod reduce;
mod reduction;
mod rotary;
mod sdpa;
mod softmax;
mod vector;
mod vector_unit;
mod verified;

pub use activation::{activate, activate_registers, divide_number};
pub use binary::{BinaryKernel, Operator, Side};
pub use cache::{CacheLayout, update_row};
pub use datapath::Datapath;
pub use norm::{NormBuffers, NormKernel, NormMethod, RowShards};
pub use reduction::{ReductionKernel, Statistic};
pub use rotary::{Angles, HalfRotation, rotate_by_matrix};
pub use sdpa::{AttentionKernel, DecodeAttention, SdpaShape, Visible};
pub use softmax::{MaskKind, ScoreMask, SoftmaxKernel};
