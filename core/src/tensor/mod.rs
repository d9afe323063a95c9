//! Host tensors, and the files they come from.

mod broadcast;
mod dense;
pub mod distribution;
pub mod files;
pub mod padded;
pub mod product;
pub mod random;
pub mod tiling;

pub use broadcast::{broadcast_row, broadcast_shape};
pub use dense::{Tensor, round_to_bf16};
