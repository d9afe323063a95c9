//! Splitting a projection into heads and joining them again, for a prompt and for a decoding step.

mod join;
mod join_decode;
mod split;
mod split_decode;

pub use join::{ConcatHeads, joined};
pub use join_decode::ConcatHeadsDecode;
pub use split::QkvHeads;
pub use split_decode::QkvHeadsDecode;
