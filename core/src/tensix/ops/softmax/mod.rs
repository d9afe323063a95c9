//! `ttnn.softmax` and its masked and sharded forms. ttnn has one family of kernels for attention's
//! scores, and another for every other axis.

mod axes;
mod kernel;
mod mask;
mod scores;

pub use kernel::SoftmaxKernel;
pub use mask::{MaskKind, ScoreMask};
