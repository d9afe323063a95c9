//! The matrix unit on float vectors, equal to [`super::scalar`] bit for bit.
//!
//! The hardware rounds each product to its group's largest exponent. A float accumulator that starts
//! at a large constant, whose last bit is worth exactly that step, does the same rounding in one fused
//! multiply-add a product. Activations are stored slightly enlarged, so that ties go away from zero.
//!
//! Floats have no room for the hardware's flushes and overflow, so values near either are left to
//! the scalar version.

// The loops index several arrays in step, and must unroll into straight vector code.
#![allow(clippy::needless_range_loop)]

use super::lanes::Lanes;
use super::operands::{ExponentRange, OPERAND_SHIFT};
use super::scalar::{GROUP, phase_drop};
use super::{ActivationTile, Tile, WeightTile};
use crate::hardware::{Fidelity, TILE};

/// A patch is `ROWS` rows by two vectors: eight independent sums hide the multiply-add's latency.
const ROWS: usize = 4;
const VECTORS: usize = 2 * ROWS;
const GROUPS: usize = TILE / GROUP;

/// The unbiased exponents that the kernel takes. A sum is a multiple of 2^-35 of its least product.
const LEAST_PRODUCT: i32 = -85;
const MOST_PRODUCT: i32 = 50;
const MOST_OPERAND: i32 = 100;
const LEAST_SUM: i32 = LEAST_PRODUCT - 35;
const MOST_SUM: i32 = 74;

const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xff << 23;

type Patch<L> = [<L as Lanes>::V; VECTORS];

/// The bits of 2^`exponent`.
const fn power_of_two(exponent: i32) -> u32 {
    ((exponent + 127) as u32) << 23
}

/// Adds `a` times `w` into `dst`, or returns false with `dst` untouched if a value is out of range.
#[inline(always)]
pub(super) fn multiply_accumulate<L: Lanes>(
    lanes: L,
    dst: &mut Tile,
    a: &ActivationTile,
    w: &WeightTile,
    fidelity: Fidelity,
    fp32_acc: bool,
) -> bool {
    let sums = ExponentRange::of(dst.as_flattened());
    let in_range = a.range.least + w.range.least >= LEAST_PRODUCT
        && a.range.most + w.range.most <= MOST_PRODUCT
        && a.range.most.max(w.range.most) <= MOST_OPERAND
        && sums.least >= LEAST_SUM
        && sums.most <= MOST_SUM;
    if !in_range {
        return false;
    }
    for half in 0..2 {
        for band in 0..a.rows.div_ceil(ROWS).min(TILE / ROWS) {
            let place = Place { lanes, a, w, row: band * ROWS, half };
            if fp32_acc {
                place.update::<true>(dst, fidelity);
            } else {
                place.update::<false>(dst, fidelity);
            }
        }
    }
    // Rows of zeros add nothing, but the hardware still flushes what it reads.
    for value in dst[a.rows.min(TILE)..].as_flattened_mut() {
        *value = if value.is_normal() { *value } else { 0.0 };
    }
    true
}

/// One patch of the output: rows from `row`, and one `half` of the columns.
#[derive(Clone, Copy)]
struct Place<'a, L> {
    lanes: L,
    a: &'a ActivationTile,
    w: &'a WeightTile,
    row: usize,
    half: usize,
}

impl<L: Lanes> Place<'_, L> {
    #[inline(always)]
    fn update<const FP32: bool>(self, dst: &mut Tile, fidelity: Fidelity) {
        let l = self.lanes;
        let zero = [l.splat(0); VECTORS];
        let mut tops = [zero; GROUPS];
        for group in 0..GROUPS {
            tops[group] = self.largest_exponents(group);
        }

        // A 32-bit accumulator is kept as a magnitude and an integer of the same sign.
        let (mut sums, mut signs) = (zero, zero);
        for i in 0..VECTORS {
            let stored = l.load(&dst[self.row + i / 2].as_chunks().0[2 * self.half + i % 2]);
            let is_normal = l.int_greater(l.and(stored, l.splat(EXPONENT)), l.splat(0));
            signs[i] = l.mul(l.and(stored, is_normal), l.splat(power_of_two(2 * OPERAND_SHIFT)));
            sums[i] = if FP32 { l.and(signs[i], l.splat(!SIGN)) } else { signs[i] };
        }

        for phase in 0..fidelity.phases() {
            let drop = l.splat((phase_drop(phase) as u32) << 23);
            for step in 0..2 {
                let (first, second) = (&tops[2 * step], &tops[2 * step + 1]);
                let terms = [
                    self.group_sums(2 * step, phase, first),
                    self.group_sums(2 * step + 1, phase, second),
                ];
                for i in 0..VECTORS {
                    let top = l.int_sub(l.int_max(first[i], second[i]), drop);
                    let top = l.int_max(top, l.and(sums[i], l.splat(EXPONENT)));
                    if FP32 {
                        (sums[i], signs[i]) =
                            accumulate_32(l, sums[i], signs[i], [terms[0][i], terms[1][i]], top);
                    } else {
                        sums[i] = accumulate_16(l, sums[i], [terms[0][i], terms[1][i]], top);
                    }
                }
            }
        }

        for i in 0..VECTORS {
            let signed = if FP32 { l.or(sums[i], l.and(signs[i], l.splat(SIGN))) } else { sums[i] };
            dst[self.row + i / 2].as_chunks_mut().0[2 * self.half + i % 2] =
                l.store(l.mul(signed, l.splat(power_of_two(-2 * OPERAND_SHIFT))));
        }
    }

    /// For each output, 2 to the largest exponent among a group's products.
    #[inline(always)]
    fn largest_exponents(self, group: usize) -> Patch<L> {
        let l = self.lanes;
        // A group of zeros gets an exponent that no accumulator is below.
        let lowest = power_of_two(LEAST_SUM + 2 * OPERAND_SHIFT);
        let mut best = [l.splat(lowest | lowest >> 16); ROWS];
        for offset in 0..GROUP {
            let k = group * GROUP + offset;
            let weights = l.load_bits(&self.w.exponents[k][self.half]);
            for row in 0..ROWS {
                best[row] = l.max_of_sum_16(
                    best[row],
                    weights,
                    l.splat(self.a.exponents[self.row + row][k]),
                );
            }
        }
        let mut tops = [best[0]; VECTORS];
        for row in 0..ROWS {
            tops[2 * row] = l.shift_left_16(best[row]);
            tops[2 * row + 1] = l.and(best[row], l.splat(0xffff_0000));
        }
        tops
    }

    /// For each output, the sum of a group's products, each rounded to ten bits below `tops`.
    #[inline(always)]
    fn group_sums(self, group: usize, phase: usize, tops: &Patch<L>) -> Patch<L> {
        let l = self.lanes;
        let (activations, weights) = (&self.a.pieces[phase / 2 % 2], &self.w.pieces[phase % 2]);
        // 1.5 x 2^23 steps: a sum of either sign leaves the exponent as it is.
        let to_start = l.splat(((13 - phase_drop(phase)) as u32) << 23 | 1 << 22);
        let mut sums = *tops;
        for i in 0..VECTORS {
            sums[i] = l.int_add(tops[i], to_start);
        }
        for offset in 0..GROUP {
            let k = group * GROUP + offset;
            let columns = weights[k].as_chunks().0;
            let (left, right) =
                (l.load(&columns[2 * self.half]), l.load(&columns[2 * self.half + 1]));
            for row in 0..ROWS {
                let activation = l.splat_float(activations[self.row + row][k]);
                sums[2 * row] = l.mul_add(activation, left, sums[2 * row]);
                sums[2 * row + 1] = l.mul_add(activation, right, sums[2 * row + 1]);
            }
        }
        for i in 0..VECTORS {
            sums[i] = l.sub(sums[i], l.int_add(tops[i], to_start));
        }
        sums
    }
}

/// 2^`bits` / `top`, for a power of two `top`.
#[inline(always)]
fn steps_per_unit<L: Lanes>(l: L, top: L::V, bits: i32) -> L::V {
    l.int_sub(l.splat(power_of_two(bits + 127)), top)
}

/// The 32-bit accumulator, summed as integers in steps of 2^-23 of `top`.
#[inline(always)]
fn accumulate_32<L: Lanes>(
    l: L,
    magnitude: L::V,
    sign: L::V,
    terms: [L::V; 2],
    top: L::V,
) -> (L::V, L::V) {
    let scale = steps_per_unit(l, top, 23);
    let first = l.truncate(l.floor(l.mul_add(terms[0], scale, l.splat_float(0.5))));
    let second = l.truncate(l.floor(l.mul_add(terms[1], scale, l.splat_float(0.5))));
    // Just under a half, so that the addition's own rounding cannot carry a non-tie over.
    let kept = l.truncate(l.mul_add(magnitude, scale, l.splat_float(0.5f32.next_down())));
    let sum = l.int_add(l.int_add(first, second), l.int_sign(kept, sign));
    // Half a step more on sums too wide for a float sends their ties away from zero.
    let size = l.int_abs(sum);
    let half_steps = l.int_sub(l.int_add(size, size), l.int_greater(size, l.splat(1 << 24)));
    (l.mul(l.to_float(half_steps), l.int_sub(top, l.splat(24 << 23))), sum)
}

/// The 16-bit accumulator, summed as floats in steps of 2^-10 of `top`.
#[inline(always)]
fn accumulate_16<L: Lanes>(l: L, sum: L::V, terms: [L::V; 2], top: L::V) -> L::V {
    let scale = steps_per_unit(l, top, 10);
    // Rounding up at 2^-13 of a step and then at one step is one rounding with this offset.
    let offset = l.splat_float(0.5 + 1.0 / 16384.0);
    let first = l.floor(l.mul_add(terms[0], scale, offset));
    let second = l.floor(l.mul_add(terms[1], scale, offset));
    // As for products: a slightly enlarged value added to a constant whose last bit is one step.
    let whole = l.splat_float(1.5 * (1 << 23) as f32);
    let kept = l.mul_add(sum, l.or(scale, l.splat(1 << 10)), whole);
    let steps = l.add(kept, l.sub(l.add(first, second), whole));
    let exact = l.mul(steps, l.int_sub(top, l.splat(10 << 23)));
    l.and(l.int_add(exact, l.splat(0x8000)), l.splat(0xffff_0000))
}
