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

/// The 95% of a core's free L1 that ttnn lets a norm's buffers take.
const L1_BUDGET: usize = 1_388_064;

/// All that decides a norm's bits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Norm {
    pub rms: bool,
    pub eps: f32,
    pub compute: ComputeConfig,
    /// The input and the result are in this format. Weight and bias are bf16.
    pub dtype: DType,
}

impl Norm {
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
        let resident = self.row_fits_l1(width, weight.iter().chain(&bias).count());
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

    /// Whether ttnn keeps a whole row in L1, with `vectors` of weight and bias beside it.
    fn row_fits_l1(&self, width: usize, vectors: usize) -> bool {
        self.whole_row_bytes(width, vectors) <= L1_BUDGET
    }

    /// The bytes of a core's circular buffers. The kernel for wider rows fills the same budget.
    pub fn buffer_bytes(&self, width: usize, vectors: usize) -> usize {
        self.whole_row_bytes(width, vectors).min(L1_BUDGET)
    }

    fn whole_row_bytes(&self, width: usize, vectors: usize) -> usize {
        let bf16 = DType::Bf16.tile_bytes();
        let (block, working) = if self.compute.fp32_acc { (4, 2 * bf16) } else { (8, bf16) };
        let row = tiles(width).next_multiple_of(block);
        let input_and_output = (row + 2 * block) * self.dtype.tile_bytes();
        let vectors_and_constants = (vectors * row + 4) * bf16;
        let centred_and_means = if self.rms { 0 } else { row + 2 };
        // The squares, two blocks on their way to weight and bias, and the statistics.
        let others = row + if vectors > 0 { 2 * block } else { 0 } + 10;
        input_and_output + vectors_and_constants + (centred_and_means + others) * working
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::Fidelity;

    /// The widths are the last at which ttnn 0.81.1 builds its resident kernel for a p150a, by the
    /// number of vectors.
    #[test]
    fn the_kernel_changes_where_ttnn_changes_it() {
        for (rms, fp32_acc, widths) in [
            (false, true, &[4096, 3328, 2816][..]),
            (false, false, &[6656, 4864, 3840]),
            (true, true, &[6784, 4992]),
            (true, false, &[10240, 6656]),
        ] {
            let compute = ComputeConfig::new(Fidelity::HiFi4, fp32_acc);
            let norm = Norm { rms, eps: 0.0, compute, dtype: DType::Bf16 };
            for (vectors, &width) in widths.iter().enumerate() {
                assert!(norm.row_fits_l1(width, vectors), "{width}");
                assert!(!norm.row_fits_l1(width + 1, vectors), "{width}");
            }
        }
    }
}
