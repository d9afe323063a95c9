//! The time of any operation but the matmul, and whether measurements back it.

mod coverage;
mod moves;
mod work;

pub use coverage::Regime;
pub(super) use work::{Jobs, Transfer, Work, product_cycles};
