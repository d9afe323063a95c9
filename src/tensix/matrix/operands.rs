//! Tiles laid out for the vector kernel: each value cut into the pieces that the phases multiply.

use super::{Tile, ZERO_TILE, vectorised};
use crate::hardware::TILE;

/// Each operand is scaled by 2^this, which centres the kernel's working range on real data.
pub(super) const OPERAND_SHIFT: i32 = 22;

/// Makes a product a little too large: by less than half its last bit, so that only ties change.
const TIES_AWAY: f32 = 1.0 + 1.0 / 8192.0;

/// The smallest and largest unbiased exponent among a tile's nonzero values.
#[derive(Debug, Clone, Copy)]
pub(super) struct ExponentRange {
    pub least: i32,
    pub most: i32,
}

impl ExponentRange {
    /// A tile of zeros has `least` 129 and `most` -127, which pass every range check.
    #[inline(always)]
    pub fn of(values: &[f32]) -> Self {
        let (mut least, mut most) = (255, 0);
        for value in values {
            let exponent = value.to_bits() >> 23 & 0xff;
            least = least.min(exponent.wrapping_sub(1));
            most = most.max(exponent);
        }
        Self { least: least as i32 + 1 - 127, most: most as i32 - 127 }
    }
}

/// The leading `BITS` significand bits of a value, and those that follow up to bit `END`, both scaled.
#[inline(always)]
fn pieces<const BITS: u32, const END: u32>(value: f32) -> (f32, f32) {
    let scaled = if value.to_bits() >> 23 & 0xff == 0 {
        0
    } else {
        value.to_bits().wrapping_add((OPERAND_SHIFT as u32) << 23)
    };
    let leading = f32::from_bits(scaled & !0 << (24 - BITS));
    (leading, f32::from_bits(scaled & !0 << (24 - END)) - leading)
}

/// The scaled exponent plus `bias`, placed as in a bf16. Zero is so low that no sum with it counts.
#[inline(always)]
fn exponent_code(value: f32, bias: i32) -> u32 {
    let exponent = (value.to_bits() >> 23 & 0xff) as i32;
    if exponent == 0 {
        0x8000
    } else {
        ((exponent - 127 + OPERAND_SHIFT + bias) << 7) as u32 & 0xffff
    }
}

/// The left operand of a tile product (SrcB).
#[derive(Clone)]
#[repr(C, align(32))]
pub struct ActivationTile {
    pub(super) pieces: [Tile; 2],
    /// Each code twice, ready to broadcast to 16-bit lanes.
    pub(super) exponents: [[u32; TILE]; TILE],
    values: Tile,
    pub(super) range: ExponentRange,
    /// Rows from here on are all zero.
    pub(super) rows: usize,
}

impl ActivationTile {
    pub fn new(values: &Tile) -> Self {
        vectorised(
            #[inline(always)]
            || {
                let mut tile = Self {
                    pieces: [ZERO_TILE; 2],
                    exponents: [[0; TILE]; TILE],
                    values: *values,
                    range: ExponentRange::of(values.as_flattened()),
                    rows: values
                        .iter()
                        .rposition(|row| row.iter().any(|&value| value != 0.0))
                        .map_or(0, |last| last + 1),
                };
                for (row, values) in values.iter().enumerate() {
                    for (k, &value) in values.iter().enumerate() {
                        let (leading, rest) = pieces::<7, 11>(value);
                        tile.pieces[0][row][k] = leading * TIES_AWAY;
                        tile.pieces[1][row][k] = rest * TIES_AWAY;
                        tile.exponents[row][k] = exponent_code(value, 0) * 0x1_0001;
                    }
                }
                tile
            },
        )
    }

    pub fn values(&self) -> &Tile {
        &self.values
    }
}

/// The right operand of a tile product (SrcA).
#[derive(Clone)]
#[repr(C, align(32))]
pub struct WeightTile {
    pub(super) pieces: [Tile; 2],
    /// For each K and each half of the columns: column `c` in a word's low half, `c + 8` in its high.
    pub(super) exponents: [[[u32; 8]; 2]; TILE],
    values: Tile,
    pub(super) range: ExponentRange,
}

impl WeightTile {
    pub fn new(values: &Tile) -> Self {
        let range = ExponentRange::of(&[]);
        let mut tile = Self {
            pieces: [ZERO_TILE; 2],
            exponents: [[[0; 8]; 2]; TILE],
            values: ZERO_TILE,
            range,
        };
        tile.load(values);
        tile
    }

    /// Replaces the contents in place, which spares a hot loop the moving of 14 kB.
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
                let halves = values.as_flattened().as_chunks::<16>().0;
                for (codes, half) in self.exponents.as_flattened_mut().iter_mut().zip(halves) {
                    for (lane, code) in codes.iter_mut().enumerate() {
                        *code = exponent_code(half[lane], 127)
                            | exponent_code(half[lane + 8], 127) << 16;
                    }
                }
            },
        );
    }

    pub fn values(&self) -> &Tile {
        &self.values
    }
}
