//! Batched GEMM: `b` products of `[m, k]` by `[n, k]` transposed.

mod case;
mod sweep_file;

pub use case::GemmCase;
pub use sweep_file::{BatchAxes, GemmGate, GemmSweepFile};
