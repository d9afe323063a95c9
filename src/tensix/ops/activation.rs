//! The activation functions, alone or fused into a matmul. The width of the register that holds the
//! value picks the method; `math_approx_mode` changes none of them.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::sync::OnceLock;

use super::functions::{exp_for_register, exp2_quadratic, reciprocal, tanh};
use super::vector::Vector;
use super::vector_unit::{flush, truncate_to_bf16};
use crate::hardware::{Activation, DType, TILE};
use crate::tensix::formats::{pack_bf16, packed_rows};
use crate::tensor::Tensor;

/// Below this the accurate GELU gives zero.
const GELU_FLOOR: f32 = -5.542_594_4;

/// The activation as an operation of its own. The result has `x`'s format.
pub fn activate(x: &Tensor, activation: Activation, format: DType) -> Tensor {
    packed_rows(x.shape(), format, |index, row| {
        row[..x.cols()].copy_from_slice(x.row(index));
        activate_registers(row.as_chunks_mut().0, activation, format == DType::Fp32);
    })
}

/// The activation on values that are still in their registers.
pub fn activate_registers(rows: &mut [[f32; TILE]], activation: Activation, fp32_acc: bool) {
    if fp32_acc {
        for row in rows {
            *row = evaluate(activation, Vector(*row), true).map(flush).0;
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
        // The piecewise linear GELU alone stores its result without rounding it.
        let store = if activation == Activation::GeluApprox { truncate_to_bf16 } else { pack_bf16 };
        let inputs = |first| Vector::from_fn(|lane| f32::from_bits(((first + lane) as u32) << 16));
        let results = |first| evaluate(activation, inputs(first), false).0.map(store);
        (0..1 << 16).step_by(TILE).flat_map(results).collect()
    })
}

fn evaluate(activation: Activation, x: Vector, fp32_acc: bool) -> Vector {
    match activation {
        Activation::Relu => x.or_where(x, f32::is_sign_negative, 0f32.into()),
        Activation::Silu => x.times(reciprocal(exp_for_register(-x, fp32_acc).plus(1.0), fp32_acc)),
        Activation::Gelu if fp32_acc => gelu_rational(x),
        Activation::Gelu => gelu_piecewise(x),
        Activation::GeluApprox => gelu_linear(x),
        Activation::GeluTanh => gelu_tanh(x),
    }
}

/// The vector unit's order, in which a NaN lies beyond the infinity of its sign.
fn above(bound: f32) -> impl Fn(f32) -> bool {
    move |x| x.total_cmp(&bound).is_gt()
}

/// x/2 (1 + erf(x / sqrt 2)), with erf as a ratio of polynomials.
fn gelu_rational(x: Vector) -> Vector {
    const NUMERATOR: [u32; 8] = [
        0xaf9d_680c,
        0x32eb_3b7a,
        0x3794_4be8,
        0x3a20_b676,
        0x3bb8_4182,
        0x3d7e_7fa1,
        0x3e5b_edcd,
        0x3f90_6eba,
    ];
    const DENOMINATOR: [u32; 9] = [
        0xacec_f824,
        0xb171_9360,
        0x35b0_94db,
        0x390a_3143,
        0x3b00_1800,
        0x3ca0_e975,
        0x3e04_ba56,
        0x3f06_0f6b,
        0x3f80_0000,
    ];
    let scaled = x.times(FRAC_1_SQRT_2).map(|x| x.min(10.0));
    let square = scaled.times(scaled);
    let inverse = reciprocal(square.polynomial(&DENOMINATOR), true);
    let erf =
        square.polynomial(&NUMERATOR).times(scaled).times(inverse).map(|x| x.clamp(-1.0, 1.0));
    let share = erf.mad(0.5, 0.5).or_where(erf, |erf| erf == -1.0, (f32::EPSILON / 4.0).into());
    x.plus(-x).or_where(x, above(GELU_FLOOR), x.times(share))
}

/// x times the normal distribution, which is zero, a Gaussian tail, an odd polynomial, and then one.
fn gelu_piecewise(x: Vector) -> Vector {
    const TAIL: [u32; 4] = [0x3a47_1981, 0x3c62_4345, 0x3dc3_6818, 0x3e9b_7e8e];
    const MIDDLE: [u32; 7] =
        [0x33ab_6a49, 0xb67f_907a, 0x38ab_9292, 0xba8c_7afe, 0x3c20_1ac3, 0xbd87_e84c, 0x3ecc_422a];
    let square = x.times(x);
    // Adding 3/8 and taking it away rounds the tail as coarsely as an f32 GELU would.
    let tail = exp2_quadratic(square, -LOG2_E / 2.0).mad(x.polynomial(&TAIL), 0.375).plus(-0.375);
    let middle = x.mad(square.polynomial(&MIDDLE), 0.5);
    Vector::from(0.0)
        .or_where(x, above(GELU_FLOOR), x.times(tail))
        .or_where(x, above((-3.125f32).next_down()), x.times(middle))
        .or_where(x, above(2.78125f32.next_down()), x)
}

/// x/2 plus one of six straight lines in |x|.
fn gelu_linear(x: Vector) -> Vector {
    const STARTS: [f32; 5] = [0.5, 1.0, 1.5, 2.0, 3.0];
    const SLOPES: [u32; 6] =
        [0x3e45_6000, 0x3efc_e000, 0x3f1e_6000, 0x3f1c_2000, 0x3f0a_4000, 0x3f00_0000];
    const OFFSETS: [u32; 6] =
        [0xb8db_0000, 0xbe24_4000, 0xbe8f_2000, 0xbe86_e000, 0xbdf4_8000, 0x0000_0000];
    let size = x.map(f32::abs);
    let line = |size: f32| STARTS.iter().filter(|&&start| size >= start).count();
    let [slope, offset] =
        [SLOPES, OFFSETS].map(|by_line| size.map(|x| f32::from_bits(by_line[line(x)])));
    x.mad(0.5, slope.mad(size, offset))
}

/// x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))).
fn gelu_tanh(x: Vector) -> Vector {
    const ROOT_OF_2_OVER_PI: f32 = 0.797_884_6;
    let cubic = x.times(x.times(x).mad(0.044715, 1.0));
    let half = x.times(0.5);
    half.mad(tanh(cubic.times(ROOT_OF_2_OVER_PI)), half)
}
