//! Tiles laid out for the vector kernel: each value cut into the pieces that the phases multiply.

use bytemuck::Zeroable;

use super::scalar::GROUP;
use super::tile::copy_tile;
use super::{Tile, ZERO_TILE, vectorised};
use crate::hardware::TILE;

/// Each operand is scaled by 2^this, which centres the kernel's working range on real data.
pub(super) const OPERAND_SHIFT: i32 = 22;

/// The largest unbiased exponent of an operand whose code fits a byte.
pub(super) const MOST_OPERAND: i32 = 35;

/// A float of exponent e + 13 has a last bit of 2^(e - 10), the step of products up to exponent e.
pub(super) const START_ABOVE_TOP: i32 = 13;

/// The columns in half a tile's row, and the values of K in one MVMUL.
pub(super) const HALF: usize = TILE / 2;

/// Makes a product a little too large: by less than half its last bit, so that only ties change.
const TIES_AWAY: f32 = 1.0 + 1.0 / 8192.0;

/// The smallest and largest unbiased exponent among a tile's nonzero values.
#[derive(Debug, Clone, Copy, Zeroable)]
pub(super) struct ExponentRange {
    pub least: i32,
    pub most: i32,
}

impl ExponentRange {
    /// A tile of zeros has `least` 129 and `most` -127, which pass every range check. A value below
    /// normal counts as -127.
    #[inline(always)]
    pub fn of(values: &[f32]) -> Self {
        let (mut below_least, mut most) = (u32::MAX >> 1, 0);
        for value in values {
            let magnitude = value.abs().to_bits();
            below_least = below_least.min(magnitude.wrapping_sub(1));
            most = most.max(magnitude);
        }
        Self { least: ((below_least + 1) >> 23) as i32 - 127, most: (most >> 23) as i32 - 127 }
    }
}

/// Cuts each value into its leading `BITS` significand bits and those that follow up to bit `END`.
/// Both are scaled, the second by 2^`BITS` more, so that every phase's products have the same step.
/// A value below normal is not flushed, since the kernel takes it only with a tile of zeros.
#[inline(always)]
fn cut<const BITS: u32, const END: u32>(
    [leading, rest]: &mut [Tile; 2],
    values: &Tile,
    factor: f32,
) {
    let factor = factor * (1 << OPERAND_SHIFT) as f32;
    let targets = leading.as_flattened_mut().iter_mut().zip(rest.as_flattened_mut());
    for ((leading, rest), value) in targets.zip(values.as_flattened()) {
        let high = f32::from_bits(value.to_bits() & !0 << (24 - BITS));
        let both = f32::from_bits(value.to_bits() & !0 << (24 - END));
        (*leading, *rest) = (high * factor, (both - high) * ((1 << BITS) as f32 * factor));
    }
}

/// How far a weight's exponent is below the largest allowed. Zero is further than any.
#[inline(always)]
fn deficit(exponent: u8) -> u8 {
    if exponent == 0 { 0xff } else { (127 + MOST_OPERAND as u8).wrapping_sub(exponent) }
}

/// Less a weight's deficit, this is the exponent field that a sum of their product starts from.
#[inline(always)]
fn exponent_code(activation: f32) -> u32 {
    let exponent = activation.to_bits() >> 23 & 0xff;
    if exponent == 0 {
        0
    } else {
        (exponent + (MOST_OPERAND + 2 * OPERAND_SHIFT + START_ABOVE_TOP) as u32) & 0xff
    }
}

/// The left operand of a tile product (SrcB).
// Read a word at a time, so not aligned: long aligned vectors of these fragment glibc's heap.
#[derive(Clone, Zeroable)]
pub struct ActivationTile {
    /// By row, half of K and place in a group. Bytes 0 and 1 of a word are both for the half's first
    /// group, and bytes 2 and 3 for its second.
    pub(super) codes: [[[u32; GROUP]; 2]; TILE],
    pub(super) pieces: [Tile; 2],
    values: Tile,
    /// Rows from here on are all zero.
    pub(super) filled: usize,
    pub(super) range: ExponentRange,
}

impl ActivationTile {
    pub fn new(values: &Tile) -> Self {
        let mut tile = Self::zeroed();
        tile.load(values.as_flattened(), TILE, [0, 0]);
        tile
    }

    /// Becomes a tile of a row-major matrix, in place.
    pub fn load(&mut self, matrix: &[f32], cols: usize, place: [usize; 2]) {
        vectorised(
            #[inline(always)]
            || {
                copy_tile(&mut self.values, matrix, cols, place);
                let values = &self.values;
                let last = values.iter().rposition(|row| row.iter().any(|&value| value != 0.0));
                self.filled = last.map_or(0, |last| last + 1);
                self.range = ExponentRange::of(values.as_flattened());
                cut::<7, 11>(&mut self.pieces, values, TIES_AWAY);
                let halves = values.as_flattened().as_chunks::<HALF>().0;
                for (words, half) in self.codes.as_flattened_mut().iter_mut().zip(halves) {
                    let mut packed = [0; GROUP];
                    for (k, word) in packed.iter_mut().enumerate() {
                        *word = (exponent_code(half[k]) | exponent_code(half[GROUP + k]) << 16)
                            * 0x0101;
                    }
                    *words = packed;
                }
            },
        );
    }

    pub fn values(&self) -> &Tile {
        &self.values
    }
}

/// The right operand of a tile product (SrcA).
#[derive(Clone)]
#[repr(C, align(64))]
pub struct WeightTile {
    pub(super) pieces: [Tile; 2],
    /// By half of K and place in a group. Word `c` has the deficits of columns `c` and `16 + c` in the
    /// half's first group, and then in its second.
    pub(super) deficits: [[[u32; HALF]; GROUP]; 2],
    values: Tile,
    pub(super) range: ExponentRange,
}

impl WeightTile {
    pub fn new(values: &Tile) -> Self {
        let mut tile = Self {
            pieces: [ZERO_TILE; 2],
            deficits: [[[0; HALF]; GROUP]; 2],
            values: ZERO_TILE,
            range: ExponentRange::of(&[]),
        };
        tile.load(values.as_flattened(), TILE, [0, 0]);
        tile
    }

    /// Becomes a tile of a row-major matrix, in place, which spares a hot loop the moving of 13 kB.
    pub fn load(&mut self, matrix: &[f32], cols: usize, place: [usize; 2]) {
        vectorised(
            #[inline(always)]
            || {
                copy_tile(&mut self.values, matrix, cols, place);
                let values = &self.values;
                self.range = ExponentRange::of(values.as_flattened());
                cut::<5, 10>(&mut self.pieces, values, 1.0);
                for (deficits, half) in self.deficits.iter_mut().zip(values.as_chunks::<HALF>().0) {
                    for (k, words) in deficits.iter_mut().enumerate() {
                        let (first, second) = (&half[k], &half[GROUP + k]);
                        let mut packed = [0; HALF];
                        for (c, word) in packed.iter_mut().enumerate() {
                            *word = first[c].to_bits() >> 23 & 0xff
                                | first[HALF + c].to_bits() >> 15 & 0xff00
                                | second[c].to_bits() >> 7 & 0xff_0000
                                | second[HALF + c].to_bits() << 1 & 0xff00_0000;
                        }
                        // Seen as a whole, so that the compiler vectorises across lanes and not across K.
                        *words = std::hint::black_box(packed);
                    }
                }
                let words = self.deficits.as_flattened_mut().as_flattened_mut();
                bytemuck::cast_slice_mut(words).iter_mut().for_each(|byte| *byte = deficit(*byte));
            },
        );
    }

    pub fn values(&self) -> &Tile {
        &self.values
    }
}
