//! The matrix unit, one value at a time. This is the specification.
//!
//! Operands are read as tf32. Exponent 255 is an ordinary exponent here, and exponent 0 is zero.

use super::Tile;
use crate::hardware::{Fidelity, TILE};

/// How many products share an exponent.
pub(super) const GROUP: usize = 8;

/// `steps` x 2^(`exponent` - 127 - 10): a sum on its way into the accumulator.
#[derive(Debug, Clone, Copy, Default)]
pub struct Term {
    pub exponent: i32,
    pub steps: i64,
}

/// A value's sign (1 or -1), biased exponent and 24-bit significand.
fn split(value: f32) -> (i64, i32, i64) {
    let exponent = (value.to_bits() >> 23 & 0xff) as i32;
    let significand = if exponent == 0 { 0 } else { value.to_bits() & 0x7f_ffff | 1 << 23 };
    (if value.is_sign_negative() { -1 } else { 1 }, exponent, significand.into())
}

/// `value` / 2^`bits`, with ties toward positive infinity.
fn shift_ties_up(value: i64, bits: i32) -> i64 {
    ((value << 1 >> bits.min(63)) + 1) >> 1
}

/// `value` / 2^`bits`, with ties away from zero.
fn shift_ties_away(value: i64, bits: i32) -> i64 {
    value.signum() * shift_ties_up(value.abs(), bits)
}

/// How far below the leading product's exponent a phase's product lies.
#[inline]
pub(super) const fn phase_drop(phase: usize) -> i32 {
    [0, 5, 7, 12][phase]
}

/// One phase's share of a product: five bits of the weight (SrcA) by seven of the activation (SrcB).
/// Odd phases take the weight's next five bits; the last two take the activation's remaining four.
pub fn product(activation: f32, weight: f32, phase: usize) -> Term {
    let (a_sign, a_exponent, a_significand) = split(activation);
    let (w_sign, w_exponent, w_significand) = split(weight);
    if a_exponent == 0 || w_exponent == 0 {
        return Term::default();
    }
    let w_bits =
        if phase.is_multiple_of(2) { w_significand >> 19 } else { w_significand >> 14 & 0b1_1111 };
    let a_bits = if phase < 2 { a_significand >> 17 } else { a_significand >> 10 & 0b111_1000 };
    Term {
        exponent: a_exponent + w_exponent - 127 - phase_drop(phase),
        steps: a_sign * w_sign * a_bits * w_bits,
    }
}

/// Adds terms after rounding each to the largest exponent among them.
fn aligned_sum(terms: &[Term]) -> Term {
    let exponent = terms.iter().fold(0, |largest, term| largest.max(term.exponent));
    if exponent == 0 {
        return Term::default();
    }
    Term {
        exponent,
        steps: terms.iter().map(|term| shift_ties_away(term.steps, exponent - term.exponent)).sum(),
    }
}

/// Adds two terms to the accumulator. All three are first rounded to 24 bits below the largest
/// exponent, and again to 11 bits for a 16-bit accumulator.
pub fn accumulate(dst: f32, terms: [Term; 2], fp32_acc: bool) -> f32 {
    let (dst_sign, dst_exponent, dst_significand) = split(dst);
    let exponent = dst_exponent.max(terms[0].exponent).max(terms[1].exponent);
    let (coarser, kept_bits) = if fp32_acc { (0, 24) } else { (13, 8) };
    let align =
        |value, from: i32| shift_ties_up(shift_ties_up(value, exponent - from), coarser) << coarser;
    let sum = dst_sign * align(dst_significand, dst_exponent)
        + terms.iter().map(|term| align(term.steps << 13, term.exponent)).sum::<i64>();
    if sum == 0 || exponent <= 0 {
        return 0.0;
    }

    let width = sum.abs().ilog2() as i32 + 1;
    let significand = shift_ties_up(sum.abs() << 24, width + 24 - kept_bits) << (24 - kept_bits);
    // The significand's leading bit, and any carry out of the rounding, add to the exponent field.
    let magnitude = (i64::from(exponent + width - 25) << 23) + significand;
    if magnitude < 1 << 23 {
        return 0.0;
    }
    f32::from_bits(magnitude.min(0xff << 23) as u32).copysign(sum as f32)
}

/// The element-wise sum of two source registers, written to an empty accumulator.
pub fn add(left: f32, right: f32, fp32_acc: bool) -> f32 {
    let terms = [left, right].map(|value| {
        let (sign, exponent, significand) = split(value);
        Term { exponent, steps: sign * (significand >> 13) }
    });
    accumulate(0.0, [aligned_sum(&terms), Term::default()], fp32_acc)
}

/// The element-wise sum of a source register and the accumulator.
pub fn add_to(dst: f32, value: f32, fp32_acc: bool) -> f32 {
    let (sign, exponent, significand) = split(value);
    accumulate(
        dst,
        [Term { exponent, steps: sign * (significand >> 13) }, Term::default()],
        fp32_acc,
    )
}

/// One multiply instruction (MVMUL) for one output: sixteen values of K, as two groups.
pub fn dot_step(
    dst: f32,
    activations: &[f32; 16],
    weights: &[f32; 16],
    phase: usize,
    fp32_acc: bool,
) -> f32 {
    let products: [Term; 16] = std::array::from_fn(|k| product(activations[k], weights[k], phase));
    accumulate(dst, [aligned_sum(&products[..GROUP]), aligned_sum(&products[GROUP..])], fp32_acc)
}

/// Adds `a` times `w` into `dst`: the phases in order, each over both halves of K.
pub fn multiply_accumulate(dst: &mut Tile, a: &Tile, w: &Tile, fidelity: Fidelity, fp32_acc: bool) {
    for (dst, activations) in dst.iter_mut().zip(a) {
        multiply_accumulate_row(dst, activations, w, fidelity, fp32_acc);
    }
}

pub(super) fn multiply_accumulate_row(
    dst: &mut [f32; TILE],
    activations: &[f32; TILE],
    w: &Tile,
    fidelity: Fidelity,
    fp32_acc: bool,
) {
    for (col, sum) in dst.iter_mut().enumerate() {
        let weights: [f32; TILE] = std::array::from_fn(|k| w[k][col]);
        for phase in 0..fidelity.phases() {
            for (a_half, w_half) in activations.as_chunks().0.iter().zip(weights.as_chunks().0) {
                *sum = dot_step(*sum, a_half, w_half, phase, fp32_acc);
            }
        }
    }
}
