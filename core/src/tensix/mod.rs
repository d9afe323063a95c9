//! Tensix arithmetic, bit for bit: number formats, the matrix unit, and ttnn's kernels on top of them.

pub mod formats;
pub mod matmul;
pub mod matrix;
pub mod ops;
