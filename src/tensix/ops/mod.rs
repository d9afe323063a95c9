//! The operations other than matmul, in the order and with the roundings of ttnn 0.81.1's kernels.
//! Inputs are already in their device formats, and results are bf16.

mod datapath;
mod functions;
mod layer_norm;
mod sdpa;
mod vector_unit;
mod verified;

use std::sync::LazyLock;

use anyhow::{Result, ensure};

pub use layer_norm::layer_norm;
pub use sdpa::{SdpaShape, sdpa};
pub use verified::{unverified_layer_norm, unverified_sdpa};

use super::formats::pack_bf16;
use super::matrix::scalar;
use crate::tensor::Tensor;

/// The element-wise sum, which ttnn takes on the matrix unit with a 16-bit accumulator.
pub fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(
        a.cols() == b.cols() && a.rows() == b.rows() && a.batch() == b.batch(),
        "cannot add {:?} and {:?}: the shapes differ",
        a.shape(),
        b.shape()
    );
    Ok(Tensor::from_rows(a.shape(), |index, row| {
        for ((sum, &left), &right) in row.iter_mut().zip(a.row(index)).zip(b.row(index)) {
            *sum = scalar::add(left, right, false);
        }
    }))
}

/// GELU with the tanh approximation.
pub fn gelu_tanh(x: &Tensor) -> Result<Tensor> {
    // One feed-forward layer holds more values than bf16 has, so each is worked out only once.
    static BY_BITS: LazyLock<Vec<f32>> = LazyLock::new(|| {
        let inputs = (0..1 << 16).map(|bits| f32::from_bits(bits << 16));
        inputs.map(|value| pack_bf16(functions::gelu_tanh(value))).collect()
    });
    let results = BY_BITS.as_slice();
    Ok(x.map(|value| results[value.to_bits() as usize >> 16]))
}
