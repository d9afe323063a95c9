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

use super::accumulator::{add_exactly, add_with_rounding};
use super::lanes::Lanes;
use super::operands::{ExponentRange, HALF, MOST_OPERAND, OPERAND_SHIFT, START_ABOVE_TOP};
use super::scalar::GROUP;
use super::vectors::{ExponentFields, Quad, Terms, each};
use super::{ActivationTile, Tile, WeightTile, vectorised};
use crate::hardware::{Fidelity, TILE};

/// The unbiased exponents that the kernel takes. A sum is a multiple of 2^-35 of its least product.
const LEAST_PRODUCT: i32 = -85;
const MOST_PRODUCT: i32 = 46;
const LEAST_SUM: i32 = LEAST_PRODUCT - 35;
const MOST_SUM: i32 = 68;

/// Sums of up to this many tile products in range are in range too, however they are rounded.
pub(super) const MOST_TILES_IN_RANGE: usize = 1 << 12;

/// After this many patches of a tile have needed rounding, the rest are taken to need it too.
const MOST_MISSES: usize = 6;

/// Whether the kernel takes this product, if its sums are in range.
pub(super) fn takes(a: ExponentRange, w: ExponentRange) -> bool {
    a.least + w.least >= LEAST_PRODUCT
        && a.most + w.most <= MOST_PRODUCT
        && a.most.max(w.most) <= MOST_OPERAND
}

pub(super) fn in_range(sums: &[f32]) -> bool {
    let range = vectorised(
        #[inline(always)]
        || ExponentRange::of(sums),
    );
    range.least >= LEAST_SUM && range.most <= MOST_SUM
}

/// Adds `a` times `w` into `dst`. All three must be in range.
#[inline(always)]
pub(super) fn multiply_accumulate<L: Lanes>(
    l: L,
    dst: &mut Tile,
    a: &ActivationTile,
    w: &WeightTile,
    fidelity: Fidelity,
    fp32_acc: bool,
) {
    let (filled, empty) = dst.split_at_mut(a.filled.next_multiple_of(Patch::<L>::ROWS));
    match (fp32_acc, fidelity) {
        (true, Fidelity::LoFi) => update::<L, true, 1>(l, filled, a, w),
        (true, Fidelity::HiFi2) => update::<L, true, 2>(l, filled, a, w),
        (true, Fidelity::HiFi3) => update::<L, true, 3>(l, filled, a, w),
        (true, Fidelity::HiFi4) => update::<L, true, 4>(l, filled, a, w),
        (false, Fidelity::LoFi) => update::<L, false, 1>(l, filled, a, w),
        (false, Fidelity::HiFi2) => update::<L, false, 2>(l, filled, a, w),
        (false, Fidelity::HiFi3) => update::<L, false, 3>(l, filled, a, w),
        (false, Fidelity::HiFi4) => update::<L, false, 4>(l, filled, a, w),
    }
    // Rows of zeros add nothing, but the hardware still turns -0 into +0.
    empty.as_flattened_mut().iter_mut().for_each(|value| *value += 0.0);
}

#[inline(always)]
fn update<L: Lanes, const FP32: bool, const PHASES: usize>(
    l: L,
    dst: &mut [[f32; TILE]],
    a: &ActivationTile,
    w: &WeightTile,
) {
    let height = Patch::<L>::ROWS;
    let mut terms = [[[[l.splat(0); 4]; 2]; 2]; PHASES];
    let mut misses = 0;
    for (index, dst) in dst.chunks_exact_mut(height).take(TILE / height).enumerate() {
        let patch = Patch { l, first_row: index * height, a, w };
        let fields = [patch.fields(0), patch.fields(1)];
        let after = if FP32 && PHASES <= 2 && misses < MOST_MISSES {
            patch.all_terms(&mut terms, fields);
            let before = patch.load(dst);
            if let Some(after) = add_exactly(l, before, fields, &terms) {
                after
            } else {
                misses += 1;
                add_with_rounding::<L, FP32, PHASES>(
                    l,
                    before,
                    fields,
                    #[inline(always)]
                    |phase, half| terms[phase][half],
                )
            }
        } else {
            // Rounding waits on long chains, which the next step's products can overlap.
            add_with_rounding::<L, FP32, PHASES>(
                l,
                patch.load(dst),
                fields,
                #[inline(always)]
                |phase, half| {
                    let [first] = patch.group_sums(phase, half, 0, fields[half]);
                    let [second] = patch.group_sums(phase, half, 1, fields[half]);
                    [first, second]
                },
            )
        };
        for i in 0..4 {
            let (row, col) = Patch::<L>::place(i);
            l.store(&mut dst[row][col..], after[i]);
        }
    }
}

/// The rows of the output that fill four vectors: one, or two if a vector has 16 lanes.
#[derive(Clone, Copy)]
struct Patch<'a, L> {
    l: L,
    first_row: usize,
    a: &'a ActivationTile,
    w: &'a WeightTile,
}

impl<L: Lanes> Patch<'_, L> {
    const ROWS: usize = 4 * L::WIDTH / TILE;

    /// A vector's row and first column.
    #[inline(always)]
    fn place(vector: usize) -> (usize, usize) {
        let lanes_before = vector / 2 * L::WIDTH;
        (lanes_before / HALF, lanes_before % HALF + vector % 2 * HALF)
    }

    #[inline(always)]
    fn load(self, rows: &[[f32; TILE]]) -> Quad<L> {
        let l = self.l;
        each!(l, |i| {
            let (row, col) = Self::place(i);
            l.load(&rows[row][col..])
        })
    }

    /// The largest exponent among each group's products.
    #[inline(always)]
    fn fields(self, half: usize) -> ExponentFields<L> {
        let l = self.l;
        // A group of zeros gets an exponent that no accumulator is below.
        let least = (127 + LEAST_SUM + 2 * OPERAND_SHIFT + START_ABOVE_TOP) as u32;
        let mut fields = [l.splat(least * 0x0101_0101); 2];
        for k in 0..GROUP {
            for pair in 0..2 {
                let (row, col) = Self::place(2 * pair);
                let code = l.splat(self.a.codes[self.first_row + row][half][k]);
                let deficits = l.load_bits(&self.w.deficits[half][k][col..]);
                fields[pair] = l.max_8(fields[pair], l.saturating_sub_8(code, deficits));
            }
        }
        fields
    }

    /// The phases are summed together, so that they share their activations and overlap.
    #[inline(always)]
    fn all_terms<const PHASES: usize>(
        self,
        terms: &mut [Terms<L>; PHASES],
        fields: [ExponentFields<L>; 2],
    ) {
        for half in 0..2 {
            let first = self.group_sums::<PHASES>(0, half, 0, fields[half]);
            for phase in 0..PHASES {
                terms[phase][half][0] = first[phase];
            }
            let second = self.group_sums::<PHASES>(0, half, 1, fields[half]);
            for phase in 0..PHASES {
                terms[phase][half][1] = second[phase];
            }
        }
    }

    /// One group's sums in `COUNT` phases, with each product rounded to the group's step.
    #[inline(always)]
    fn group_sums<const COUNT: usize>(
        self,
        first_phase: usize,
        half: usize,
        group: usize,
        fields: ExponentFields<L>,
    ) -> [Quad<L>; COUNT] {
        let l = self.l;
        // Each byte goes to the exponent field, which makes about 2^23 steps. Its neighbours stay on
        // as a sign and a mantissa. That is far from both ends, so no sum changes the exponent.
        let starts = each!(l, |i| match (group, i % 2) {
            (0, 0) => l.or(l.shift_left(fields[i / 2], 23), l.splat(1 << 22)),
            (0, _) => l.shift_left(fields[i / 2], 15),
            (_, 0) => l.shift_left(fields[i / 2], 7),
            (_, _) => l.shift_right(fields[i / 2], 1),
        });
        let mut sums = [starts; COUNT];
        for k in group * GROUP..(group + 1) * GROUP {
            for (phase, sums) in (first_phase..).zip(&mut sums) {
                let activations = &self.a.pieces[phase / 2 % 2][self.first_row..][..Self::ROWS];
                let weights = &self.w.pieces[phase % 2].as_chunks::<HALF>().0[half][k];
                *sums = each!(l, |i| {
                    let (row, col) = Self::place(i);
                    let activation = l.splat_float(activations[row].as_chunks::<HALF>().0[half][k]);
                    l.mul_add(activation, l.load(&weights[col..]), sums[i])
                });
            }
        }
        for sums in &mut sums {
            *sums = each!(l, |i| l.sub(sums[i], starts[i]));
        }
        sums
    }
}
