//! The kernel's first stage: the sums of each group of products.
//!
//! The hardware rounds each product to its group's largest exponent. A float sum that starts at a
//! large constant, whose last bit is worth exactly that step, does the same rounding in one fused
//! multiply-add a product. Activations are stored slightly enlarged, so that ties go away from zero.

// The loops index several arrays in step, and must unroll into straight vector code.
#![allow(clippy::needless_range_loop)]

use super::accumulator::{add_with_rounding, largest_products};
use super::lanes::Lanes;
use super::operands::{HALF, OPERAND_SHIFT, START_ABOVE_TOP};
use super::scalar::{GROUP, phase_drop};
use super::vectors::{ExponentFields, Quad, each};
use super::{ActivationTile, WeightTile};
use crate::hardware::TILE;

/// The unbiased exponents that the kernel takes. A sum is a multiple of 2^-35 of its least product.
pub(super) const LEAST_PRODUCT: i32 = -85;
pub(super) const MOST_PRODUCT: i32 = 39;
pub(super) const LEAST_SUM: i32 = LEAST_PRODUCT - 35;
pub(super) const MOST_SUM: i32 = 68;

/// The second phase's pieces are stored scaled up to the first's size.
const SECOND_PHASE_SCALE: f32 = 1.0 / (1 << phase_drop(1)) as f32;

/// The rows of the output that fill four vectors: one, or two if a vector has 16 lanes.
#[derive(Clone, Copy)]
pub(super) struct Patch<'a, L> {
    pub l: L,
    pub first_row: usize,
    pub a: &'a ActivationTile,
    pub w: &'a WeightTile,
}

impl<L: Lanes> Patch<'_, L> {
    pub const ROWS: usize = 4 * L::WIDTH / TILE;

    /// A vector's row and first column.
    #[inline(always)]
    pub fn place(vector: usize) -> (usize, usize) {
        let lanes_before = vector / 2 * L::WIDTH;
        (lanes_before / HALF, lanes_before % HALF + vector % 2 * HALF)
    }

    #[inline(always)]
    pub fn load(self, rows: &[[f32; TILE]]) -> Quad<L> {
        let l = self.l;
        each!(l, |i| {
            let (row, col) = Self::place(i);
            l.load(&rows[row][col..])
        })
    }

    #[inline(always)]
    pub fn store(self, rows: &mut [[f32; TILE]], sums: Quad<L>) {
        for i in 0..4 {
            let (row, col) = Self::place(i);
            self.l.store(&mut rows[row][col..], sums[i]);
        }
    }

    /// The largest exponent among each group's products.
    #[inline(always)]
    pub fn fields(self, half: usize) -> ExponentFields<L> {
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

    /// What one half of K adds in the first phase or two. These share their activations and overlap.
    #[inline(always)]
    pub fn half_sums<const PHASES: usize>(self, half: usize, fields: ExponentFields<L>) -> Quad<L> {
        let l = self.l;
        let (first, second) = match PHASES {
            1 => (self.group_sums(0, half, 0, fields), self.group_sums(0, half, 1, fields)),
            _ => (self.two_phases(half, 0, fields), self.two_phases(half, 1, fields)),
        };
        each!(l, |i| l.settled(l.add(first[i], second[i])))
    }

    #[inline(always)]
    fn two_phases(self, half: usize, group: usize, fields: ExponentFields<L>) -> Quad<L> {
        let (l, starts) = (self.l, self.starts(group, fields));
        let [first, second] = self.products(0, half, group, starts);
        // Both starts come off the first sum. That is exact, as `MOST_PRODUCT` keeps their mantissas
        // below 7/8.
        let both = l.splat_float(-1.0 - SECOND_PHASE_SCALE);
        let rest = each!(l, |i| l.mul_add(starts[i], both, first[i]));
        each!(l, |i| l.settled(l.mul_add(second[i], l.splat_float(SECOND_PHASE_SCALE), rest[i])))
    }

    /// One group's sums in one phase.
    #[inline(always)]
    pub fn group_sums(
        self,
        phase: usize,
        half: usize,
        group: usize,
        fields: ExponentFields<L>,
    ) -> Quad<L> {
        let (l, starts) = (self.l, self.starts(group, fields));
        let [sums] = self.products(phase, half, group, starts);
        each!(l, |i| l.settled(l.sub(sums[i], starts[i])))
    }

    /// One vector's 32-bit sums with each rounding. All its groups are summed side by side.
    #[inline(always)]
    pub fn rounded<const PHASES: usize>(
        self,
        vector: usize,
        before: L::V,
        fields: [ExponentFields<L>; 2],
    ) -> L::V {
        let l = self.l;
        let starts = each!(l, |i| self.starts(i % 2, fields[i / 2])[vector]);
        let mut sums = [starts; PHASES];
        for k in 0..GROUP {
            for (phase, sums) in sums.iter_mut().enumerate() {
                *sums = each!(l, |i| self.product(vector, phase, i * GROUP + k, sums[i]));
            }
        }
        let [after] = add_with_rounding::<L, true, PHASES, 1>(
            l,
            [before],
            [[largest_products(l, fields[0])[vector]], [largest_products(l, fields[1])[vector]]],
            #[inline(always)]
            |phase, half| {
                let (sums, i) = (sums[phase], 2 * half);
                [[l.sub(sums[i], starts[i])], [l.sub(sums[i + 1], starts[i + 1])]]
            },
        );
        after
    }

    /// Each byte goes to the exponent field, which makes about 2^23 steps. Its neighbours stay on as a
    /// sign and a mantissa. That is far from both ends, so no sum changes the exponent.
    #[inline(always)]
    fn starts(self, group: usize, fields: ExponentFields<L>) -> Quad<L> {
        let l = self.l;
        each!(l, |i| match (group, i % 2) {
            (0, 0) => l.or(l.shift_left(fields[i / 2], 23), l.splat(1 << 22)),
            (0, _) => l.shift_left(fields[i / 2], 15),
            (_, 0) => l.shift_left(fields[i / 2], 7),
            (_, _) => l.shift_right(fields[i / 2], 1),
        })
    }

    /// Adds a group's products to `starts` in each of `COUNT` phases.
    #[inline(always)]
    fn products<const COUNT: usize>(
        self,
        first_phase: usize,
        half: usize,
        group: usize,
        starts: Quad<L>,
    ) -> [Quad<L>; COUNT] {
        let (l, mut sums) = (self.l, [starts; COUNT]);
        for k in 0..GROUP {
            let k = half % 2 * HALF + group * GROUP + k;
            for (phase, sums) in (first_phase..).zip(&mut sums) {
                *sums = each!(l, |i| self.product(i, phase, k, sums[i]));
            }
        }
        sums
    }

    /// Adds one product to a sum, which rounds it to that sum's step.
    #[inline(always)]
    fn product(self, vector: usize, phase: usize, k: usize, sum: L::V) -> L::V {
        let (l, (row, col)) = (self.l, Self::place(vector % 4));
        let activation = self.a.pieces[phase / 2 % 2][self.first_row..][..Self::ROWS][row][k];
        l.mul_add(l.splat_float(activation), l.load(&self.w.pieces[phase % 2][k][col..]), sum)
    }
}
