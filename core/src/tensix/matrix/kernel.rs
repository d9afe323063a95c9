//! The matrix unit on float vectors, equal to [`super::scalar`] bit for bit.
//!
//! Floats have no room for the hardware's flushes and overflow, so values near either are left to
//! the scalar version.

use super::accumulator::{PlainSums, add_with_rounding, largest_products};
use super::lanes::Lanes;
use super::operands::{ExponentRange, MOST_OPERAND};
use super::patch::{LEAST_PRODUCT, LEAST_SUM, MOST_PRODUCT, MOST_SUM, Patch};
use super::{ActivationTile, Tile, WeightTile, vectorised};
use crate::hardware::{Fidelity, TILE};

/// Sums of up to this many tile products in range are in range too, however they are rounded.
pub(super) const MOST_TILES_IN_RANGE: usize = 1 << 12;

/// Once a tile has needed rounding in this many more vectors than it had patches, rounding all is faster.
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
    let mut misses = 0;
    for (index, dst) in dst.chunks_exact_mut(height).take(TILE / height).enumerate() {
        let patch = Patch { l, first_row: index * height, a, w };
        let fields = [patch.fields(0), patch.fields(1)];
        if FP32 && PHASES <= 2 && misses < MOST_MISSES + index {
            let plain = PlainSums::new::<PHASES>(
                l,
                patch.load(dst),
                fields,
                #[inline(always)]
                |half| patch.half_sums::<PHASES>(half, fields[half]),
            );
            if !plain.may_round(l, 0..4) {
                patch.store(dst, plain.sums);
                continue;
            }
            for i in 0..4 {
                let (row, col) = Patch::<L>::place(i);
                let mut sums = plain.sums[i];
                if plain.may_round(l, i..i + 1) {
                    misses += 1;
                    sums = patch.rounded::<PHASES>(i, l.load(&dst[row][col..]), fields);
                }
                l.store(&mut dst[row][col..], sums);
            }
            continue;
        }
        // Rounding waits on long chains, which the next step's products can overlap.
        let after = add_with_rounding::<L, FP32, PHASES, 4>(
            l,
            patch.load(dst),
            [largest_products(l, fields[0]), largest_products(l, fields[1])],
            #[inline(always)]
            |phase, half| {
                let first = patch.group_sums(phase, half, 0, fields[half]);
                [first, patch.group_sums(phase, half, 1, fields[half])]
            },
        );
        patch.store(dst, after);
    }
}
