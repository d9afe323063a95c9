//! The functions of one value, alone or fused into another operation. The width of the register that
//! holds the value picks the method.

use std::sync::OnceLock;

use super::functions::{
    exp_for_register, exp_tile, reciprocal, reciprocal_tile, tanh, unchecked_reciprocal_root,
    unchecked_root,
};
use super::gelu::{gelu_linear, gelu_piecewise, gelu_rational, gelu_tanh};
use super::vector::Vector;
use super::vector_unit::{flush, truncate_to_bf16};
use crate::hardware::{Activation, DType, TILE};
use crate::tensix::formats::{pack_bf16, packed_rows};
use crate::tensor::{Tensor, round_to_bf16};

/// The function as an operation of its own. The result has `x`'s format.
pub fn activate(x: &Tensor, activation: Activation, format: DType) -> Tensor {
    packed_rows(x.shape(), format, |index, row| {
        x.load_row(index, row);
        activate_registers(row.as_chunks_mut().0, activation, format == DType::Fp32);
    })
}

/// `ttnn.rdiv`. In 16 bits it rounds the reciprocal before it multiplies.
pub fn divide_number(number: f32, x: &Tensor, format: DType) -> Tensor {
    let is_wide = format == DType::Fp32;
    packed_rows(x.shape(), format, |index, row| {
        x.load_row(index, row);
        for values in row.as_chunks_mut().0 {
            let inverse = reciprocal(Vector(*values), is_wide);
            *values = match is_wide {
                true => inverse.times(number).map(flush).0,
                false => inverse.map(pack_bf16).times(number).map(truncated).0,
            };
        }
    })
}

/// The function on values that are still in their registers.
pub fn activate_registers(rows: &mut [[f32; TILE]], activation: Activation, fp32_acc: bool) {
    if fp32_acc {
        for row in rows {
            let result = evaluate(activation, Vector(*row), true);
            // ReLU stores only where it has something to change.
            *row = if activation == Activation::Relu { result } else { result.map(flush) }.0;
        }
    } else {
        let results = table(activation);
        for value in rows.as_flattened_mut() {
            *value = results[value.to_bits() as usize >> 16];
        }
    }
}

/// The result for each bf16 value. Filling it costs less than evaluating one feed-forward layer.
fn table(activation: Activation) -> &'static [f32] {
    const COUNT: usize = Activation::ALL.len();
    static TABLES: [OnceLock<Vec<f32>>; COUNT] = [const { OnceLock::new() }; COUNT];
    TABLES[activation as usize].get_or_init(|| {
        let inputs = |first| Vector::from_fn(|lane| f32::from_bits(((first + lane) as u32) << 16));
        let results = |first| evaluate(activation, inputs(first), false).0;
        (0..1 << 16).step_by(TILE).flat_map(results).map(narrowing(activation)).collect()
    })
}

/// How a function's result gets into a 16-bit register.
fn narrowing(activation: Activation) -> fn(f32) -> f32 {
    use Activation::{Abs, GeluApprox, Neg, Pow2, Pow3, SigmoidApprox, Square};
    match activation {
        Abs | GeluApprox | Neg | Pow2 | Pow3 | SigmoidApprox => truncated,
        Square => round_to_bf16,
        _ => pack_bf16,
    }
}

fn truncated(value: f32) -> f32 {
    truncate_to_bf16(flush(value))
}

fn evaluate(activation: Activation, x: Vector, fp32_acc: bool) -> Vector {
    let sigmoid = || reciprocal(exp_for_register(-x, fp32_acc).plus(1.0), fp32_acc);
    let checked = |root: Vector| root.or_where(x, f32::is_sign_negative, f32::NAN.into());
    let inverse_root = || x.map(|x| unchecked_reciprocal_root(x, false));
    match activation {
        Activation::Relu => x.or_where(x, f32::is_sign_negative, 0f32.into()),
        Activation::Silu => x.times(sigmoid()),
        Activation::Gelu if fp32_acc => gelu_rational(x),
        Activation::Gelu => gelu_piecewise(x),
        Activation::GeluApprox => gelu_linear(x),
        Activation::GeluTanh => gelu_tanh(x),
        Activation::Sigmoid => sigmoid(),
        Activation::SigmoidApprox => sigmoid_linear(x),
        Activation::SigmoidFastExp => {
            let denominator = exp_tile(-x, true, fp32_acc).plus(1.0);
            let stored = if fp32_acc { denominator } else { denominator.map(truncated) };
            reciprocal_tile(stored, false, fp32_acc)
        }
        Activation::Tanh if fp32_acc => tanh(x),
        Activation::Tanh => tanh_polynomial(x),
        Activation::Exp => exp_tile(x, false, fp32_acc),
        Activation::ExpApprox => exp_tile(x, true, fp32_acc),
        Activation::Sqrt => checked(x.map(unchecked_root)).or_where(x, |x| x == 0.0, x),
        Activation::SqrtApprox => x.map(unchecked_root),
        Activation::Rsqrt => checked(inverse_root()).or_where(x, |x| x == 0.0, x.map(f32::recip)),
        Activation::RsqrtApprox => inverse_root(),
        Activation::Reciprocal => reciprocal_tile(x, false, fp32_acc),
        Activation::Square | Activation::Pow2 => x.times(x),
        Activation::Pow3 => x.times(x.times(x)),
        Activation::Neg => -x,
        Activation::Abs => x.map(f32::abs).or_where(x, f32::is_nan, x),
    }
}

/// A half, plus or minus one of three straight lines in |x|.
fn sigmoid_linear(x: Vector) -> Vector {
    let size = x.map(f32::abs);
    let line = |slope: f32, offset: f32| size.mad(slope, offset);
    line(0.0, 0.5)
        .or_where(size, |size| size < 2.0, line(17.0 / 64.0, -3.0 / 64.0))
        .or_where(size, |size| size < 1.0, line(29.0 / 128.0, 0.0))
        .with_signs_of(x)
        .plus(0.5)
}

/// A polynomial in |x|, cut off at one.
fn tanh_polynomial(x: Vector) -> Vector {
    const SERIES: [u32; 7] =
        [0x3bc0_919e, 0xbd88_7f48, 0x3e90_5782, 0xbefa_66db, 0x3cfd_1ca0, 0x3f7f_bec0, 0];
    x.map(f32::abs).polynomial(&SERIES).map(|size| size.min(1.0)).with_signs_of(x)
}
