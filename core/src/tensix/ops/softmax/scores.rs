//! The kernels for attention's scores, which take a softmax along each row after a scale and a mask.

use super::super::datapath::Datapath;
use super::super::functions::{exp_tile, reciprocal_tile};
use super::super::vector::Vector;
use super::super::vector_unit::{mad, truncate_to_bf16};
use super::mask::ScoreMask;
use crate::hardware::{ComputeConfig, DType, TILE};
use crate::tensix::formats::{pack, packed_rows};
use crate::tensix::matrix::vectorised;
use crate::tensor::Tensor;

/// A row that is too wide for L1 is summed in pieces of this many tiles.
pub(super) const STREAMED_TILES: usize = 80;

pub(super) struct ScoreSoftmax {
    pub compute: ComputeConfig,
    pub dtype: DType,
    /// The format in which a row waits in L1 for the next step.
    pub between: DType,
    pub stable: bool,
    pub streamed: bool,
    /// Whether minus infinity is added to the padding of the last tile.
    pub hides_padding: bool,
}

impl ScoreSoftmax {
    /// A mask comes with what it adds to each row.
    pub fn compute<'a>(
        &self,
        x: &Tensor,
        mask: Option<(&ScoreMask, impl Fn(usize) -> &'a [f32] + Sync)>,
    ) -> Tensor {
        let (path, width) = (Datapath::from(self.compute), x.cols());
        packed_rows(x.shape(), self.dtype, |index, row| {
            vectorised(
                #[inline(always)]
                || {
                    path.read_row(x, index, row);
                    match &mask {
                        Some((masking, rows)) => {
                            self.scale_and_mask(row, width, masking, rows(index))
                        }
                        None if self.stable && !self.hides_padding => {}
                        None => {
                            row.iter_mut().for_each(|value| *value = path.copy(*value));
                            self.hide_padding(row, width, DType::Fp32);
                        }
                    }
                    if (mask.is_some() || self.hides_padding) && (self.stable || self.streamed) {
                        pack(row, self.between);
                        row.iter_mut().for_each(|value| *value = path.read(*value));
                    }
                    if self.stable {
                        let largest = moved_back(path.largest_of_row(row), self.dtype);
                        row.iter_mut().for_each(|value| *value = path.subtract(*value, largest));
                    }
                    for tile in row.as_chunks_mut().0 {
                        *tile =
                            exp_tile(Vector(*tile), self.compute.math_approx_mode, path.fp32_acc).0;
                    }
                    pack(row, self.between);
                    let inverse = self.inverse_sum(row);
                    row.iter_mut().for_each(|value| *value = path.multiply(*value, inverse));
                },
            );
        })
    }

    #[inline(always)]
    fn scale_and_mask(&self, row: &mut [f32], width: usize, masking: &ScoreMask, mask: &[f32]) {
        let (path, scale) = (Datapath::from(self.compute), truncate_to_bf16(masking.scale));
        row.iter_mut().for_each(|value| *value = path.multiply(*value, scale));
        if !self.streamed {
            self.hide_padding(row, width, self.dtype);
        }
        pack(row, self.between);
        for (column, value) in row.iter_mut().enumerate() {
            *value = path.add(*value, path.read(mask.get(column).copied().unwrap_or(0.0)));
        }
        if self.streamed {
            self.hide_padding(row, width, masking.dtype);
        }
    }

    /// The last tile is in the registers, and was made from an operand in the format `through`.
    #[inline(always)]
    fn hide_padding(&self, row: &mut [f32], width: usize, through: DType) {
        if self.hides_padding {
            let path = Datapath::from(self.compute);
            for (column, value) in row.iter_mut().enumerate().skip(width / TILE * TILE) {
                let hiding = if column < width { 0.0 } else { f32::NEG_INFINITY };
                *value = path.add(moved_back(*value, through), hiding);
            }
        }
    }

    fn inverse_sum(&self, weights: &[f32]) -> f32 {
        let path = Datapath::from(self.compute);
        let sum = if self.streamed {
            let pieces = weights.chunks(STREAMED_TILES * TILE).map(|piece| path.sum(piece));
            pieces.fold(0.0, |total, piece| path.read(path.store(mad(1.0, piece, total))))
        } else {
            path.sum(weights)
        };
        // With 32-bit registers the reciprocal is precise, whatever the mode.
        let approximate = self.compute.math_approx_mode && !path.fp32_acc;
        path.store_rounded(reciprocal_tile(sum.into(), approximate, path.fp32_acc).0[0])
    }
}

/// A register's value on its way back into the matrix unit. It takes the format of the last operand
/// that came that way, so even a 32-bit register is cut to bf16 unless that was fp32.
#[inline(always)]
fn moved_back(value: f32, last_operand: DType) -> f32 {
    if last_operand == DType::Fp32 { value } else { truncate_to_bf16(value) }
}
