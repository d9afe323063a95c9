//! The matrix unit on float vectors, equal to [`super::scalar`] bit for bit.
//!
//! The hardware rounds each product to its group's largest exponent. A float sum that starts at a
//! large constant, whose last bit is worth exactly that step, does the same rounding in one fused
//! multiply-add a product. Activations are stored slightly enlarged, so that ties go away from zero.
//!
//! Floats have no room for the hardware's flushes and overflow, so values near either are left to
//! the scalar version.

// The loops index several arrays in step, and must unroll into straight vector code.
#![allow(clippy::needless_range_loop)]

use super::lanes::Lanes;
use super::operands::{
    ActivationRow, ExponentRange, MOST_OPERAND, OPERAND_SHIFT, START_ABOVE_TOP, VECTORS,
};
use super::scalar::{GROUP, phase_drop};
use super::{ActivationTile, Tile, WeightTile};
use crate::hardware::{Fidelity, TILE};

/// The unbiased exponents that the kernel takes. A sum is a multiple of 2^-35 of its least product.
const LEAST_PRODUCT: i32 = -85;
const MOST_PRODUCT: i32 = 46;
const LEAST_SUM: i32 = LEAST_PRODUCT - 35;
const MOST_SUM: i32 = 68;

const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xff << 23;

/// A value for each column of a tile.
type Columns<L> = [<L as Lanes>::V; VECTORS];

/// Evaluates `$body` for each vector of a row before the next line starts. Interleaved like this,
/// their long dependency chains overlap even in a small scheduler.
macro_rules! each {
    (|$i:ident| $body:expr) => {
        [
            {
                let $i = 0;
                $body
            },
            {
                let $i = 1;
                $body
            },
            {
                let $i = 2;
                $body
            },
            {
                let $i = 3;
                $body
            },
        ]
    };
}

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
    let (filled, empty) = dst.split_at_mut(a.rows().len());
    for (dst, a) in filled.iter_mut().zip(a.rows()) {
        let row = Row { l: lanes, a, w };
        if fp32_acc {
            row.update::<true>(dst, fidelity)
        } else {
            row.update::<false>(dst, fidelity)
        }
    }
    // Rows of zeros add nothing, but the hardware still turns -0 into +0.
    empty.as_flattened_mut().iter_mut().for_each(|value| *value += 0.0);
    true
}

/// What one MVMUL's half of K comes to, whatever the phase.
#[derive(Clone, Copy)]
struct Exponents<L: Lanes> {
    /// For each of its two groups, about 2^23 of the group's steps. The mantissa is far from both
    /// ends, so adding a sum of either sign leaves the exponent alone.
    starts: [Columns<L>; 2],
    /// 2 to the largest exponent among all its products.
    top: Columns<L>,
}

/// One row of the output.
#[derive(Clone, Copy)]
struct Row<'a, L> {
    l: L,
    a: &'a ActivationRow,
    w: &'a WeightTile,
}

impl<L: Lanes> Row<'_, L> {
    #[inline(always)]
    fn update<const FP32: bool>(self, dst: &mut [f32; TILE], fidelity: Fidelity) {
        let l = self.l;
        let halves = [self.exponents(0), self.exponents(1)];
        let dst = dst.as_chunks_mut().0;
        // A 32-bit accumulator is kept as a magnitude, and an integer of the same sign.
        let mut signs = each!(|i| l.mul(l.load(&dst[i]), l.splat(power_of_two(2 * OPERAND_SHIFT))));
        let mut sums = if FP32 { each!(|i| l.and(signs[i], l.splat(!SIGN))) } else { signs };

        let last = fidelity.phases() - 1;
        for step in 0..2 * fidelity.phases() {
            let (phase, half) = (step / 2, step % 2);
            let terms = self.group_sums(phase, half, &halves[half].starts);
            let top = each!(|i| l.max(l.and(sums[i], l.splat(EXPONENT)), halves[half].top[i]));
            // Later phases' pieces are stored scaled up to the first's size, and the sums follow them.
            let rise = phase_drop(step.div_ceil(2).min(last)) - phase_drop(phase);
            if FP32 {
                (sums, signs) = accumulate_32(l, sums, signs, terms, top, rise);
            } else {
                sums = accumulate_16(l, sums, terms, top, rise);
            }
        }

        let unscale = l.splat(power_of_two(-2 * OPERAND_SHIFT - phase_drop(last)));
        for i in 0..VECTORS {
            let signed = if FP32 { l.or(sums[i], l.and(signs[i], l.splat(SIGN))) } else { sums[i] };
            dst[i] = l.store(l.mul(signed, unscale));
        }
    }

    /// Works on exponent fields, a byte for each column.
    #[inline(always)]
    fn exponents(self, half: usize) -> Exponents<L> {
        let l = self.l;
        let bytes = |byte: i32| l.splat(byte as u32 * 0x0101_0101);
        // A group of zeros gets an exponent that no accumulator is below.
        let mut best = [bytes(127 + LEAST_SUM + 2 * OPERAND_SHIFT + START_ABOVE_TOP); 2];
        for offset in 0..GROUP {
            for group in 0..2 {
                let k = (2 * half + group) * GROUP + offset;
                let product = l.saturating_sub_8(
                    l.load_bits(&self.w.exponents[k]),
                    l.splat(self.a.deficits[k]),
                );
                best[group] = l.max_8(best[group], product);
            }
        }
        let top = self.as_exponents(l.int_sub(l.max_8(best[0], best[1]), bytes(START_ABOVE_TOP)));
        // The neighbouring bytes stay on as a sign and a mantissa, which do no harm to a start.
        let mut starts = [self.as_exponents(best[0]), self.as_exponents(best[1])];
        for start in &mut starts {
            start[0] = l.or(start[0], l.splat(1 << 22));
        }
        Exponents { starts, top: each!(|i| l.and(top[i], l.splat(EXPONENT))) }
    }

    /// Shifts each of a word's four bytes into the exponent field.
    #[inline(always)]
    fn as_exponents(self, bytes: L::V) -> Columns<L> {
        let l = self.l;
        [
            l.shift_left::<23>(bytes),
            l.shift_left::<15>(bytes),
            l.shift_left::<7>(bytes),
            l.halve(bytes),
        ]
    }

    /// The sums of the half's two groups, each product rounded to its group's step.
    #[inline(always)]
    fn group_sums(self, phase: usize, half: usize, starts: &[Columns<L>; 2]) -> [Columns<L>; 2] {
        let l = self.l;
        let activations = &self.a.pieces[phase / 2 % 2].as_chunks::<{ 2 * GROUP }>().0[half];
        let weights = &self.w.pieces[phase % 2].as_chunks::<{ 2 * GROUP }>().0[half];
        let mut sums = *starts;
        for offset in 0..GROUP {
            for group in 0..2 {
                let k = group * GROUP + offset;
                let activation = l.splat_float(activations[k]);
                sums[group] = each!(|i| l.mul_add(
                    activation,
                    l.load(&weights[k].as_chunks().0[i]),
                    sums[group][i]
                ));
            }
        }
        [each!(|i| l.sub(sums[0][i], starts[0][i])), each!(|i| l.sub(sums[1][i], starts[1][i]))]
    }
}

/// What turns a float into steps of 2^-`bits` of `top`, and both terms in such steps, plus `offset`
/// and rounded down.
#[inline(always)]
fn align<L: Lanes>(
    l: L,
    terms: [Columns<L>; 2],
    top: Columns<L>,
    bits: i32,
    offset: f32,
) -> [Columns<L>; 3] {
    let scale = each!(|i| l.int_sub(l.splat(power_of_two(bits + 127)), top[i]));
    let first = each!(|i| l.mul_add(terms[0][i], scale[i], l.splat_float(offset)));
    let second = each!(|i| l.mul_add(terms[1][i], scale[i], l.splat_float(offset)));
    [scale, each!(|i| l.floor(first[i])), each!(|i| l.floor(second[i]))]
}

/// The 32-bit accumulator, summed as integers. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_32<L: Lanes>(
    l: L,
    magnitudes: Columns<L>,
    signs: Columns<L>,
    terms: [Columns<L>; 2],
    top: Columns<L>,
    rise: i32,
) -> (Columns<L>, Columns<L>) {
    let [scale, first, second] = align(l, terms, top, 23, 0.5);
    // Just under a half, so that the addition's own rounding cannot carry a non-tie over.
    let kept = each!(|i| l.mul_add(magnitudes[i], scale[i], l.splat_float(0.5f32.next_down())));
    let added = each!(|i| l.int_add(l.truncate(first[i]), l.truncate(second[i])));
    let kept = each!(|i| l.truncate(kept[i]));
    let sum = each!(|i| l.int_add(added[i], l.int_sign(kept[i], signs[i])));
    // Half a step more on sums too wide for a float sends their ties away from zero.
    let size = each!(|i| l.int_abs(sum[i]));
    let half_steps =
        each!(|i| l.int_sub(l.int_add(size[i], size[i]), l.int_greater(size[i], l.splat(1 << 24))));
    let rounded = each!(|i| l.to_float(half_steps[i]));
    (each!(|i| l.mul(rounded[i], l.mul(top[i], l.splat(power_of_two(rise - 24))))), sum)
}

/// The 16-bit accumulator, summed as floats. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_16<L: Lanes>(
    l: L,
    sums: Columns<L>,
    terms: [Columns<L>; 2],
    top: Columns<L>,
    rise: i32,
) -> Columns<L> {
    // Rounding up at 2^-13 of a step and then at one step is one rounding with this offset.
    let [scale, first, second] = align(l, terms, top, 10, 0.5 + 1.0 / 16384.0);
    // As for products: a slightly enlarged value added to a constant whose last bit is one step.
    let whole = l.splat_float(1.5 * (1 << 23) as f32);
    let kept = each!(|i| l.mul_add(sums[i], l.or(scale[i], l.splat(1 << 10)), whole));
    let added = each!(|i| l.add(first[i], second[i]));
    let kept = each!(|i| l.sub(kept[i], whole));
    let steps = each!(|i| l.add(kept[i], added[i]));
    let exact = each!(|i| l.mul(steps[i], l.mul(top[i], l.splat(power_of_two(rise - 10)))));
    each!(|i| l.and(l.int_add(exact[i], l.splat(0x8000)), l.splat(0xffff_0000)))
}
