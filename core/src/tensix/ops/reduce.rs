//! The matrix unit's sums and maxima along a row or a column of tiles.

use super::datapath::Datapath;
use super::vector_unit::exponent;
use crate::hardware::TILE;
use crate::tensix::matrix::scalar::dot_step;

/// The side of a face, which is a quarter of a tile.
const FACE: usize = TILE / 2;

impl Datapath {
    /// A row's sum.
    pub fn sum(self, row: &[f32]) -> f32 {
        self.sum_row(0.0, row, 1.0)
    }

    /// `start` plus the row's product with a column of `scaler`s, tile by tile.
    pub fn sum_row(self, start: f32, row: &[f32], scaler: f32) -> f32 {
        row.chunks(TILE).fold(start, |mut sum, values| {
            let tile: [f32; TILE] = padded(values);
            for phase in 0..self.fidelity.phases() {
                for face in tile.as_chunks().0 {
                    sum = dot_step(sum, face, &[scaler; FACE], phase, self.fp32_acc);
                }
            }
            sum
        })
    }

    /// The [`largest`] of a row. It is turned into a column by adding it to zeros, which makes a NaN
    /// infinite.
    pub fn largest_of_row(self, row: &[f32]) -> f32 {
        self.add(self.read(largest(row)), 0.0)
    }

    /// [`Self::sum_row`] down a column. It goes face by face, and the values are the other operand, of which
    /// LoFi reads fewer bits.
    pub fn sum_column(self, start: f32, column: &[f32], scaler: f32) -> f32 {
        column.chunks(FACE).fold(start, |sum, values| {
            let face = padded(values);
            (0..self.fidelity.phases())
                .fold(sum, |sum, phase| dot_step(sum, &[scaler; FACE], &face, phase, self.fp32_acc))
        })
    }
}

/// The largest value by sign and magnitude, so a NaN is beyond the infinity of its sign.
pub fn largest(values: &[f32]) -> f32 {
    let flushed = values.iter().map(|&value| if exponent(value) == 0 { 0.0 } else { value });
    flushed.max_by(f32::total_cmp).unwrap_or(f32::NEG_INFINITY)
}

fn padded<const SIZE: usize>(values: &[f32]) -> [f32; SIZE] {
    let mut padded = [0.0; SIZE];
    padded[..values.len()].copy_from_slice(values);
    padded
}
