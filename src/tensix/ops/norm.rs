//! `ttnn.layer_norm` and `ttnn.rms_norm` on an interleaved tensor. They share their kernels, and only
//! the first takes the mean away before it squares.

use anyhow::{Result, ensure};

use super::datapath::Datapath;
use super::functions::reciprocal_root;
use super::vector_unit::{mul, truncate_to_bf16};
use crate::hardware::{ComputeConfig, DType, tiles};
use crate::tensix::formats::packed_rows;
use crate::tensix::matrix::vectorised;
use crate::tensor::{Tensor, round_to_bf16};

/// All that decides a norm's bits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NormKernel {
    pub rms: bool,
    pub eps: f32,
    pub compute: ComputeConfig,
    /// The input and the result are in this format. Weight and bias are bf16.
    pub dtype: DType,
    /// The bytes of a tile of the weight and one of the bias, together.
    pub vector_bytes: usize,
    /// What tensors leave of each core's L1. ttnn lets the buffers take 95% of it.
    pub l1_free: usize,
}

impl NormKernel {
    pub fn name(&self) -> &'static str {
        if self.rms { "rms_norm" } else { "layer_norm" }
    }

    /// Normalises each row of `x`, then scales it by `weight` and shifts it by `bias`.
    pub fn compute(
        &self,
        x: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let width = x.cols();
        for (name, vector) in [("weight", weight), ("bias", bias)] {
            if let Some(vector) = vector {
                ensure!(
                    vector.data().len() == width,
                    "{} {name} of {:?} does not fit rows of {width}",
                    if self.rms { "an RMS norm" } else { "a layer norm" },
                    vector.shape()
                );
            }
        }
        let resident = self.row_fits_l1(width);
        let path = Datapath::from(self.compute);
        Ok(packed_rows(x.shape(), self.dtype, |index, row| {
            row[..width].copy_from_slice(x.row(index));
            vectorised(
                #[inline(always)]
                || {
                    self.normalise(row, width, resident);
                    if let Some(weight) = weight {
                        for (value, &weight) in row.iter_mut().zip(weight.data()) {
                            *value = path.multiply(*value, weight);
                        }
                        row[width..].fill(0.0);
                    }
                    for (value, &bias) in row.iter_mut().zip(bias.map_or(&[][..], Tensor::data)) {
                        *value = path.add(*value, bias);
                    }
                },
            );
        }))
    }

    /// Works on `width` values and their padding. The kernel for a row that is not `resident` in L1
    /// squares on the vector unit.
    #[inline(always)]
    fn normalise(&self, row: &mut [f32], width: usize, resident: bool) {
        let path = Datapath::from(self.compute);
        let mean = |values: &[f32]| path.store(mul(path.sum(values), (width as f32).recip()));
        if !self.rms {
            let centre = mean(&row[..width]);
            for value in row.iter_mut() {
                *value = path.subtract(*value, centre);
            }
        }
        let mut squares = vec![0.0; width];
        for (square, &value) in squares.iter_mut().zip(row.iter()) {
            *square = match (resident, path.fp32_acc) {
                (true, _) => path.multiply(value, value),
                (false, true) => mul(value, value),
                (false, false) => round_to_bf16(mul(value, value)),
            };
        }
        let variance = path.add(mean(&squares), truncate_to_bf16(self.eps));
        let scale = path.store_rounded(reciprocal_root(variance, self.compute.math_approx_mode));
        for value in row {
            *value = path.multiply(*value, scale);
        }
    }

    /// Whether ttnn keeps a whole row in L1, with the weight and the bias beside it.
    fn row_fits_l1(&self, width: usize) -> bool {
        self.fits(self.bytes(tiles(width).next_multiple_of(self.block()), true))
    }

    /// The bytes of a core's circular buffers. The kernel for wider rows holds a part of the row,
    /// which shrinks until it fits.
    pub fn buffer_bytes(&self, width: usize) -> Result<usize, String> {
        let row = tiles(width).next_multiple_of(self.block());
        if self.row_fits_l1(width) {
            return Ok(self.bytes(row, true));
        }
        let longest = row.min(self.block() * if self.vector_bytes > 0 { 7 } else { 14 });
        let mut sizes =
            (1..=longest / self.block()).rev().map(|n| self.bytes(n * self.block(), false));
        sizes.find(|&bytes| self.fits(bytes)).ok_or_else(|| {
            format!(
                "its tensors leave {} B of each core's L1, too few for its buffers",
                self.l1_free
            )
        })
    }

    fn fits(&self, bytes: usize) -> bool {
        bytes < self.l1_free * 95 / 100
    }

    /// The tiles that the registers hold.
    fn block(&self) -> usize {
        if self.compute.fp32_acc { 4 } else { 8 }
    }

    /// The buffers for `row` tiles, which are the `whole` row or a part of it.
    fn bytes(&self, row: usize, whole: bool) -> usize {
        let (bf16, block) = (DType::Bf16.tile_bytes(), self.block());
        let working = if self.compute.fp32_acc { 2 * bf16 } else { bf16 };
        let input_and_output = (row + 2 * block) * self.dtype.tile_bytes();
        let centred = if self.rms && whole { 0 } else { row };
        let statistics = 10 + if self.rms { 0 } else { 2 } + usize::from(!whole);
        // The squares, and two blocks on their way to the weight and the bias.
        let others = row + if self.vector_bytes > 0 { 2 * block } else { 0 };
        input_and_output
            + row * self.vector_bytes
            + 4 * bf16
            + (centred + statistics + others) * working
    }
}
