//! The four ways in which ttnn evaluates GELU.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::functions::{exp2_quadratic, reciprocal, tanh};
use super::vector::Vector;

/// Below this the accurate GELU gives zero.
const GELU_FLOOR: f32 = -5.542_594_4;

/// The vector unit's order, in which a NaN lies beyond the infinity of its sign.
fn above(bound: f32) -> impl Fn(f32) -> bool {
    move |x| x.total_cmp(&bound).is_gt()
}

/// x/2 (1 + erf(x / sqrt 2)), with erf as a ratio of polynomials.
pub(super) fn gelu_rational(x: Vector) -> Vector {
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
pub(super) fn gelu_piecewise(x: Vector) -> Vector {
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
pub(super) fn gelu_linear(x: Vector) -> Vector {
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
pub(super) fn gelu_tanh(x: Vector) -> Vector {
    const ROOT_OF_2_OVER_PI: f32 = 0.797_884_6;
    let cubic = x.times(x.times(x).mad(0.044715, 1.0));
    let half = x.times(0.5);
    half.mad(tanh(cubic.times(ROOT_OF_2_OVER_PI)), half)
}
