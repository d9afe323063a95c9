//! The operations other than matmul, in the order and with the roundings of ttnn 0.81.1's kernels.
//! Inputs are already in their device formats, and a result has the format of the first input.

mod activation;
mod binary;
mod datapath;
mod functions;
mod norm;
mod rotary;
mod sdpa;
mod vector;
mod vector_unit;
mod verified;

use anyhow::Result;

pub(crate) use activation::{activate, activate_registers};
pub(crate) use binary::{product, sum};
pub(crate) use datapath::Datapath;
pub(crate) use norm::Norm;
pub use norm::layer_norm;
pub(crate) use rotary::{rotary, rotary_refusal};
pub(crate) use sdpa::Attention;
pub use sdpa::{SdpaShape, sdpa};
pub use verified::{unverified_layer_norm, unverified_sdpa};

use crate::hardware::{Activation, Format};
use crate::tensor::Tensor;

/// The element-wise sum in bf16, which ttnn takes on the matrix unit with a 16-bit accumulator.
pub fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    sum(a, b, [Format::Bf16; 2], Format::Bf16)
}

/// GELU with the tanh approximation, in bf16.
pub fn gelu_tanh(x: &Tensor) -> Result<Tensor> {
    Ok(activate(x, Activation::GeluTanh, Format::Bf16))
}
