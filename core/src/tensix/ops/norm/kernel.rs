//! The arithmetic of a norm.

use super::super::datapath::Datapath;
use super::super::functions::reciprocal_root;
use super::super::vector_unit::{exponent, mul, truncate_to_bf16};
use super::shards::RowShards;
use crate::hardware::{ComputeConfig, DType, TILE, tiles};
use crate::tensix::formats::packed_rows;
use crate::tensix::matrix::vectorised;
use crate::tensor::{Tensor, round_to_bf16};

/// Which of ttnn's kernels runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormMethod {
    /// A core keeps a whole row in L1.
    Resident,
    /// A wider row is read once for each pass.
    Streamed,
    Sharded(RowShards),
}

/// All that decides a norm's bits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NormKernel {
    pub rms: bool,
    pub eps: f32,
    pub compute: ComputeConfig,
    /// The result's format.
    pub dtype: DType,
    pub method: NormMethod,
    /// The streamed kernel then reads its running sum of squares back as it does any operand.
    pub legacy_reduction: bool,
}

impl NormKernel {
    pub fn name(&self) -> &'static str {
        if self.rms { "rms_norm" } else { "layer_norm" }
    }

    /// Normalises each row of `x` plus `residual`, then scales it by `weight` and shifts it by `bias`.
    pub fn compute(
        &self,
        x: &Tensor,
        residual: Option<&Tensor>,
        weight: Option<&[f32]>,
        bias: Option<&[f32]>,
    ) -> Tensor {
        let (path, width) = (Datapath::from(self.compute), x.cols());
        packed_rows(x.shape(), self.dtype, |index, row| {
            let tile_row = index / x.rows() * tiles(x.rows()) + index % x.rows() / TILE;
            vectorised(
                #[inline(always)]
                || {
                    path.read_row(x, index, row);
                    let mut addend = Vec::new();
                    if let Some(residual) = residual {
                        addend.resize(row.len(), 0.0);
                        path.read_row(residual, index, &mut addend);
                    }
                    self.centre(tile_row, row, width, &addend);
                    let variance = self.mean_square(tile_row, &row[..width]);
                    let variance = path.add(variance, truncate_to_bf16(self.eps));
                    let scale = reciprocal_root(variance, self.compute.math_approx_mode);
                    let scale = path.store_rounded(scale);
                    row.iter_mut().for_each(|value| *value = path.multiply(*value, scale));
                    if let Some(weight) = weight {
                        combine(path, row, weight, |value, weight| path.multiply(value, weight));
                        row.iter_mut().skip(weight.len()).for_each(|value| *value = 0.0);
                    }
                    combine(path, row, bias.unwrap_or_default(), |value, bias| {
                        path.add(value, bias)
                    });
                },
            );
        })
    }

    /// Adds the residual to `width` values, and takes a layer norm's mean from them and their padding.
    #[inline(always)]
    fn centre(&self, tile_row: usize, row: &mut [f32], width: usize, residual: &[f32]) {
        let path = Datapath::from(self.compute);
        // The streamed kernel sums the residual on its own, and adds it after the mean is gone.
        let (early, late) = if self.method == NormMethod::Streamed {
            (&[][..], residual)
        } else {
            (residual, &[][..])
        };
        combine(path, row, early, |value, residual| path.add(value, residual));
        if !self.rms {
            let mut values = row[..width].to_vec();
            self.clear_padding(&mut values, width);
            let mean = self.mean(tile_row, &values, late.get(..width).unwrap_or_default());
            row.iter_mut().for_each(|value| *value = path.subtract(*value, mean));
            self.clear_padding(row, width);
        }
        combine(path, row, late, |value, residual| path.add(value, residual));
    }

    #[inline(always)]
    fn mean_square(&self, tile_row: usize, row: &[f32]) -> f32 {
        let path = Datapath::from(self.compute);
        let mut squares = row.to_vec();
        // The streamed kernel squares on the vector unit.
        match (self.method, path.fp32_acc) {
            (NormMethod::Streamed, true) => squares.iter_mut().for_each(|x| *x = mul(*x, *x)),
            (NormMethod::Streamed, false) => {
                squares.iter_mut().for_each(|x| *x = round_to_bf16(mul(*x, *x)));
            }
            // A square this large can lose its overflow in a later phase.
            _ if row.iter().fold(0, |top, &x| top.max(exponent(x))) > 127 + 68 => {
                squares.iter_mut().for_each(|x| *x = path.multiply_by_phases(*x, *x));
            }
            _ => squares.iter_mut().for_each(|x| *x = path.multiply(*x, *x)),
        }
        if self.rms {
            self.clear_padding(&mut squares, row.len());
        }
        if self.legacy_reduction && self.method == NormMethod::Streamed && path.fp32_acc {
            let blocks = squares.chunks(4 * TILE);
            let sum = blocks.fold(0.0, |sum, block| path.sum_row(path.read(sum), block, 1.0));
            return mul(sum, (row.len() as f32).recip());
        }
        self.mean(tile_row, &squares, &[])
    }

    /// The mean of `row` plus that of `more`, which only the streamed kernel has.
    fn mean(&self, tile_row: usize, row: &[f32], more: &[f32]) -> f32 {
        let path = Datapath::from(self.compute);
        match self.method {
            NormMethod::Sharded(shards) => shards.mean(path, tile_row, row),
            _ => {
                path.store(mul(path.sum_row(path.sum(row), more, 1.0), (row.len() as f32).recip()))
            }
        }
    }

    /// The sharded kernel multiplies a ragged row by ones and zeros, which costs bits below HiFi4.
    #[inline(always)]
    fn clear_padding(&self, row: &mut [f32], width: usize) {
        if matches!(self.method, NormMethod::Sharded(_)) && !width.is_multiple_of(TILE) {
            let path = Datapath::from(self.compute);
            row[..width].iter_mut().for_each(|value| *value = path.multiply(*value, 1.0));
            row[width..].fill(0.0);
        }
    }
}

/// Updates the start of `row` with `operands`, as the matrix unit reads them from L1.
#[inline(always)]
fn combine(path: Datapath, row: &mut [f32], operands: &[f32], function: impl Fn(f32, f32) -> f32) {
    for (value, &operand) in row.iter_mut().zip(operands) {
        *value = function(*value, path.read(operand));
    }
}
