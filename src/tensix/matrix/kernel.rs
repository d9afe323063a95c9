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
use super::operands::{ExponentRange, HALF, MOST_OPERAND, OPERAND_SHIFT, START_ABOVE_TOP};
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

/// The vectors of outputs that are worked on together. Eight are slower on AVX2, and no faster on AVX-512.
const VECTORS: usize = 4;

/// A value for each output of a patch.
type Outputs<L> = [<L as Lanes>::V; VECTORS];

/// Evaluates `$body` for each vector of a patch before the next line starts. Interleaved like this,
/// their long dependency chains overlap even in a small scheduler.
macro_rules! each {
    ($l:ident, |$i:ident| $body:expr) => {{
        let mut vectors = [$l.splat(0); VECTORS];
        for $i in 0..VECTORS {
            vectors[$i] = $body;
        }
        vectors
    }};
}

/// The bits of 2^`exponent`.
#[inline(always)]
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
    let height = Patch::<L>::ROWS;
    let (filled, empty) = dst.split_at_mut(a.filled.next_multiple_of(height));
    for (index, dst) in filled.chunks_exact_mut(height).enumerate() {
        let patch = Patch { l: lanes, first_row: index * height, a, w };
        if fp32_acc {
            patch.update::<true>(dst, fidelity)
        } else {
            patch.update::<false>(dst, fidelity)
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
    starts: [Outputs<L>; 2],
    /// 2 to the largest exponent among all its products.
    top: Outputs<L>,
}

/// The rows of the output that fill [`VECTORS`] vectors: one, or two if a vector has 16 lanes.
#[derive(Clone, Copy)]
struct Patch<'a, L> {
    l: L,
    first_row: usize,
    a: &'a ActivationTile,
    w: &'a WeightTile,
}

impl<L: Lanes> Patch<'_, L> {
    const ROWS: usize = VECTORS * L::WIDTH / TILE;

    /// A vector's row and first column. Each pair lies half a row apart, as in the exponent words.
    #[inline(always)]
    fn place(vector: usize) -> (usize, usize) {
        let lanes_before = vector / 2 * L::WIDTH;
        (lanes_before / HALF, lanes_before % HALF + vector % 2 * HALF)
    }

    #[inline(always)]
    fn update<const FP32: bool>(self, dst: &mut [[f32; TILE]], fidelity: Fidelity) {
        let l = self.l;
        let halves = [self.exponents(0), self.exponents(1)];
        // A 32-bit accumulator is kept as a magnitude, and an integer of the same sign.
        let mut signs = each!(l, |i| {
            let (row, col) = Self::place(i);
            l.mul(l.load(&dst[row][col..]), l.splat(power_of_two(2 * OPERAND_SHIFT)))
        });
        let mut sums = if FP32 { each!(l, |i| l.and(signs[i], l.splat(!SIGN))) } else { signs };

        let last = fidelity.phases() - 1;
        for step in 0..2 * fidelity.phases() {
            let (phase, half) = (step / 2, step % 2);
            let terms = self.group_sums(phase, half, &halves[half].starts);
            let top = each!(l, |i| l.max(l.and(sums[i], l.splat(EXPONENT)), halves[half].top[i]));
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
            let (row, col) = Self::place(i);
            l.store(&mut dst[row][col..], l.mul(signed, unscale));
        }
    }

    /// Works on exponent fields: a byte for each column and group, so one vector serves a pair.
    #[inline(always)]
    fn exponents(self, half: usize) -> Exponents<L> {
        let l = self.l;
        let bytes = |byte: i32| l.splat(byte as u32 * 0x0101_0101);
        let zeros = [l.splat(0); VECTORS];
        let (mut starts, mut top) = ([zeros; 2], zeros);
        for pair in 0..VECTORS / 2 {
            let (left, right) = (2 * pair, 2 * pair + 1);
            let (row, col) = Self::place(left);
            let deficits = &self.a.deficits[self.first_row + row][half];
            // A group of zeros gets an exponent that no accumulator is below.
            let mut best = bytes(127 + LEAST_SUM + 2 * OPERAND_SHIFT + START_ABOVE_TOP);
            for k in 0..GROUP {
                let codes = l.load_bits(&self.w.exponents[half][k][col..]);
                best = l.max_8(best, l.saturating_sub_8(codes, l.splat(deficits[k])));
            }
            // Each byte goes to the exponent field. Its neighbours stay on as a sign and a mantissa,
            // which do no harm to a start.
            starts[0][left] = l.or(l.shift_left(best, 23), l.splat(1 << 22));
            starts[0][right] = l.shift_left(best, 15);
            starts[1][left] = l.shift_left(best, 7);
            starts[1][right] = l.shift_right(best, 1);
            let both = l.int_sub(l.max_8(best, l.shift_right(best, 16)), bytes(START_ABOVE_TOP));
            top[left] = l.and(l.shift_left(both, 23), l.splat(EXPONENT));
            top[right] = l.and(l.shift_left(both, 15), l.splat(EXPONENT));
        }
        Exponents { starts, top }
    }

    /// The sums of the half's two groups, each product rounded to its group's step.
    #[inline(always)]
    fn group_sums(self, phase: usize, half: usize, starts: &[Outputs<L>; 2]) -> [Outputs<L>; 2] {
        let l = self.l;
        let activations = &self.a.pieces[phase / 2 % 2][self.first_row..][..Self::ROWS];
        let weights = &self.w.pieces[phase % 2].as_chunks::<HALF>().0[half];
        let mut sums = *starts;
        for group in 0..2 {
            for k in group * GROUP..(group + 1) * GROUP {
                sums[group] = each!(l, |i| {
                    let (row, col) = Self::place(i);
                    let activation = l.splat_float(activations[row].as_chunks::<HALF>().0[half][k]);
                    l.mul_add(activation, l.load(&weights[k][col..]), sums[group][i])
                });
            }
            sums[group] = each!(l, |i| l.sub(sums[group][i], starts[group][i]));
        }
        sums
    }
}

/// What turns a float into steps of 2^-`bits` of `top`, and both terms in such steps, plus `offset`.
#[inline(always)]
fn align<L: Lanes>(
    l: L,
    terms: [Outputs<L>; 2],
    top: Outputs<L>,
    bits: i32,
    offset: f32,
) -> [Outputs<L>; 3] {
    let scale = each!(l, |i| l.int_sub(l.splat(power_of_two(bits + 127)), top[i]));
    let first = each!(l, |i| l.mul_add(terms[0][i], scale[i], l.splat_float(offset)));
    let second = each!(l, |i| l.mul_add(terms[1][i], scale[i], l.splat_float(offset)));
    [scale, first, second]
}

/// The 32-bit accumulator, summed as integers. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_32<L: Lanes>(
    l: L,
    magnitudes: Outputs<L>,
    signs: Outputs<L>,
    terms: [Outputs<L>; 2],
    top: Outputs<L>,
    rise: i32,
) -> (Outputs<L>, Outputs<L>) {
    let [scale, first, second] = align(l, terms, top, 23, 0.5);
    // Just under a half, so that the addition's own rounding cannot carry a non-tie over.
    let kept = each!(l, |i| l.mul_add(magnitudes[i], scale[i], l.splat_float(0.5f32.next_down())));
    let added = each!(l, |i| l.int_add(l.floor_to_int(first[i]), l.floor_to_int(second[i])));
    let kept = each!(l, |i| l.truncate(kept[i]));
    let sum = each!(l, |i| l.int_add_signed(added[i], kept[i], signs[i]));
    // Half a step more on sums too wide for a float sends their ties away from zero.
    let size = each!(l, |i| l.int_abs(sum[i]));
    let half_steps = each!(l, |i| l.int_increment_if_greater(
        l.int_add(size[i], size[i]),
        size[i],
        l.splat(1 << 24)
    ));
    let rounded = each!(l, |i| l.to_float(half_steps[i]));
    (each!(l, |i| l.mul(rounded[i], l.mul(top[i], l.splat(power_of_two(rise - 24))))), sum)
}

/// The 16-bit accumulator, summed as floats. The result is scaled by 2^`rise`.
#[inline(always)]
fn accumulate_16<L: Lanes>(
    l: L,
    sums: Outputs<L>,
    terms: [Outputs<L>; 2],
    top: Outputs<L>,
    rise: i32,
) -> Outputs<L> {
    // Rounding up at 2^-13 of a step and then at one step is one rounding with this offset.
    let [scale, first, second] = align(l, terms, top, 10, 0.5 + 1.0 / 16384.0);
    // As for products: a slightly enlarged value added to a constant whose last bit is one step.
    let whole = l.splat_float(1.5 * (1 << 23) as f32);
    let kept = each!(l, |i| l.mul_add(sums[i], l.or(scale[i], l.splat(1 << 10)), whole));
    let added = each!(l, |i| l.add(l.floor(first[i]), l.floor(second[i])));
    let kept = each!(l, |i| l.sub(kept[i], whole));
    let steps = each!(l, |i| l.add(kept[i], added[i]));
    let exact = each!(l, |i| l.mul(steps[i], l.mul(top[i], l.splat(power_of_two(rise - 10)))));
    each!(l, |i| l.and(l.int_add(exact[i], l.splat(0x8000)), l.splat(0xffff_0000)))
}
