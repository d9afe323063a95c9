//! Tiles laid out for the vector kernel: each value cut into the pieces that the phases multiply.

use super::{Tile, ZERO_TILE, vectorised};
use crate::hardware::TILE;

/// Each operand is scaled by 2^this, which centres the kernel's working range on real data.
pub(super) const OPERAND_SHIFT: i32 = 22;

/// The largest unbiased exponent of an operand whose code fits a byte.
pub(super) const MOST_OPERAND: i32 = 35;

/// A float of exponent e + 13 has a last bit of 2^(e - 10), the step of products up to exponent e.
pub(super) const START_ABOVE_TOP: i32 = 13;

/// The vectors in a tile's row.
pub(super) const VECTORS: usize = 4;

/// Makes a product a little too large: by less than half its last bit, so that only ties change.
const TIES_AWAY: f32 = 1.0 + 1.0 / 8192.0;

/// The smallest and largest unbiased exponent among a tile's nonzero values.
#[derive(Debug, Clone, Copy)]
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

/// The leading `BITS` significand bits of a value, and those that follow up to bit `END`. Both are
/// scaled, the second by 2^`BITS` more, so that every phase's products have the same step.
#[inline(always)]
fn pieces<const BITS: u32, const END: u32>(value: f32) -> (f32, f32) {
    let is_zero = value.to_bits() >> 23 & 0xff == 0;
    let scaled =
        if is_zero { 0 } else { value.to_bits().wrapping_add((OPERAND_SHIFT as u32) << 23) };
    let leading = f32::from_bits(scaled & !0 << (24 - BITS));
    (leading, (f32::from_bits(scaled & !0 << (24 - END)) - leading) * (1 << BITS) as f32)
}

/// How far an activation's exponent is below the largest allowed. Zero is further than any.
#[inline(always)]
fn deficit(activation: f32) -> u32 {
    let exponent = activation.to_bits() >> 23 & 0xff;
    if exponent == 0 { 0xff } else { (127 + MOST_OPERAND as u32).wrapping_sub(exponent) & 0xff }
}

/// Less an activation's deficit, this is the exponent field that a sum of their product starts from.
#[inline(always)]
fn exponent_code(weight: f32) -> u32 {
    let exponent = weight.to_bits() >> 23 & 0xff;
    if exponent == 0 {
        0
    } else {
        (exponent + (MOST_OPERAND + 2 * OPERAND_SHIFT + START_ABOVE_TOP) as u32) & 0xff
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub(super) struct ActivationRow {
    pub pieces: [[f32; TILE]; 2],
    /// Each in all four bytes, ready to broadcast.
    pub deficits: [u32; TILE],
}

/// The left operand of a tile product (SrcB).
#[derive(Clone)]
pub struct ActivationTile {
    rows: [ActivationRow; TILE],
    /// Rows from here on are all zero.
    filled: usize,
    values: Tile,
    pub(super) range: ExponentRange,
}

impl ActivationTile {
    pub fn new(values: &Tile) -> Self {
        let empty = ActivationRow { pieces: [[0.0; TILE]; 2], deficits: [0; TILE] };
        let filled = values
            .iter()
            .rposition(|row| row.iter().any(|&value| value != 0.0))
            .map_or(0, |last| last + 1);
        let mut tile =
            Self { rows: [empty; TILE], filled, values: *values, range: ExponentRange::of(&[]) };
        vectorised(
            #[inline(always)]
            || {
                tile.range = ExponentRange::of(values.as_flattened());
                for (row, &values) in tile.rows.iter_mut().zip(values) {
                    for (k, value) in values.into_iter().enumerate() {
                        let (leading, rest) = pieces::<7, 11>(value);
                        row.pieces[0][k] = leading * TIES_AWAY;
                        row.pieces[1][k] = rest * TIES_AWAY;
                        row.deficits[k] = deficit(value) * 0x0101_0101;
                    }
                }
            },
        );
        tile
    }

    pub fn values(&self) -> &Tile {
        &self.values
    }

    /// The rows up to the last that is not all zero.
    #[inline]
    pub(super) fn rows(&self) -> &[ActivationRow] {
        &self.rows[..self.filled]
    }
}

/// The right operand of a tile product (SrcA).
#[derive(Clone)]
#[repr(C, align(64))]
pub struct WeightTile {
    pub(super) pieces: [Tile; 2],
    /// For each K, the code of column `8 x i + lane` is byte `i` of word `lane`.
    pub(super) exponents: [[u32; 8]; TILE],
    values: Tile,
    pub(super) range: ExponentRange,
}

impl WeightTile {
    pub fn new(values: &Tile) -> Self {
        let range = ExponentRange::of(&[]);
        let mut tile =
            Self { pieces: [ZERO_TILE; 2], exponents: [[0; 8]; TILE], values: ZERO_TILE, range };
        tile.load(values);
        tile
    }

    /// Replaces the contents in place, which spares a hot loop the moving of 13 kB.
    pub fn load(&mut self, values: &Tile) {
        self.values = *values;
        vectorised(
            #[inline(always)]
            || {
                self.range = ExponentRange::of(values.as_flattened());
                let [leading, rest] = &mut self.pieces;
                let targets = leading.as_flattened_mut().iter_mut().zip(rest.as_flattened_mut());
                for ((leading, rest), &value) in targets.zip(values.as_flattened()) {
                    (*leading, *rest) = pieces::<5, 10>(value);
                }
                for (words, row) in self.exponents.iter_mut().zip(values) {
                    let mut packed = [0; 8];
                    for (byte, columns) in row.as_chunks::<8>().0.iter().enumerate() {
                        for (word, &value) in packed.iter_mut().zip(columns) {
                            *word |= exponent_code(value) << (8 * byte);
                        }
                    }
                    // Seen as a whole, so that the compiler vectorises across lanes and not across K.
                    *words = std::hint::black_box(packed);
                }
            },
        );
    }

    pub fn values(&self) -> &Tile {
        &self.values
    }
}
