//! Host tensors, and the files they come from.

mod dense;
pub mod distribution;
pub mod files;
pub mod product;
pub mod random;

pub use dense::{Tensor, round_to_bf16};
