//! `ttnn.layer_norm` on an interleaved tensor: the mean, then the variance of the centred values.

use anyhow::{Result, ensure};

use super::datapath::Datapath;
use super::functions::reciprocal_root;
use super::vector_unit::{mul, truncate_to_bf16};
use crate::hardware::{LayerNormConfig, tiles};
use crate::tensix::formats::pack_bf16;
use crate::tensix::matrix::vectorised;
use crate::tensor::{Tensor, round_to_bf16};

/// The 95% of a core's free L1 that ttnn lets a layer norm's buffers take.
const L1_BUDGET: usize = 1_388_064;

/// Normalises each row of `x`, then scales it by `weight` and shifts it by `bias`.
pub fn layer_norm(
    x: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    config: &LayerNormConfig,
) -> Result<Tensor> {
    let width = x.cols();
    for (name, vector) in [("weight", weight), ("bias", bias)] {
        if let Some(vector) = vector {
            ensure!(
                vector.data().len() == width,
                "a layer norm {name} of {:?} does not fit rows of {width}",
                vector.shape()
            );
        }
    }
    let path = Datapath::from(config.compute);
    let vectors = weight.iter().chain(&bias).count();
    let resident = row_fits_l1(width, vectors, path.fp32_acc);
    let norm = Norm { path, resident, eps: truncate_to_bf16(config.eps), weight, bias };
    Ok(Tensor::from_rows(x.shape(), |index, row| {
        vectorised(
            #[inline(always)]
            || norm.apply(x.row(index), row),
        );
    }))
}

struct Norm<'a> {
    path: Datapath,
    /// Whether a whole row stays in L1. The kernel for those that do not squares on the vector unit.
    resident: bool,
    eps: f32,
    weight: Option<&'a Tensor>,
    bias: Option<&'a Tensor>,
}

impl Norm<'_> {
    fn mean(&self, values: &[f32]) -> f32 {
        self.path.store(mul(self.path.sum(values), (values.len() as f32).recip()))
    }

    #[inline(always)]
    fn apply(&self, input: &[f32], output: &mut [f32]) {
        let path = self.path;
        let mean = self.mean(input);
        let mut squares = vec![0.0; input.len()];
        for ((centred, square), &value) in output.iter_mut().zip(&mut squares).zip(input) {
            *centred = path.subtract(value, mean);
            *square = match (self.resident, path.fp32_acc) {
                (true, _) => path.multiply(*centred, *centred),
                (false, true) => mul(*centred, *centred),
                (false, false) => round_to_bf16(mul(*centred, *centred)),
            };
        }
        let scale = path.store_rounded(reciprocal_root(path.add(self.mean(&squares), self.eps)));
        for value in output.iter_mut() {
            *value = path.multiply(*value, scale);
        }
        for (value, &weight) in output.iter_mut().zip(self.weight.map_or(&[][..], Tensor::data)) {
            *value = path.multiply(*value, weight);
        }
        for (value, &bias) in output.iter_mut().zip(self.bias.map_or(&[][..], Tensor::data)) {
            *value = path.add(*value, bias);
        }
        for value in output {
            *value = pack_bf16(*value);
        }
    }
}

/// Whether ttnn keeps a whole row in L1, with `vectors` of weight and bias beside it.
fn row_fits_l1(width: usize, vectors: usize, fp32_acc: bool) -> bool {
    const BF16_TILE: usize = 2048;
    let (block, working_tile) = if fp32_acc { (4, 2 * BF16_TILE) } else { (8, BF16_TILE) };
    let row = tiles(width).next_multiple_of(block);
    // The input, weight and bias; two blocks of output; the constants.
    let bf16_tiles = (1 + vectors) * row + 2 * block + 4;
    // The centred values and their squares; two blocks on their way to weight and bias; statistics.
    let working_tiles = 2 * row + if vectors > 0 { 2 * block } else { 0 } + 12;
    bf16_tiles * BF16_TILE + working_tiles * working_tile <= L1_BUDGET
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widths are the last at which ttnn 0.81.1 builds its resident kernel for a p150a.
    #[test]
    fn the_kernel_changes_where_ttnn_changes_it() {
        for (fp32_acc, widths) in [(true, [4096, 3328, 2816]), (false, [6656, 4864, 3840])] {
            for (vectors, width) in widths.into_iter().enumerate() {
                assert!(row_fits_l1(width, vectors, fp32_acc), "{width}");
                assert!(!row_fits_l1(width + 1, vectors, fp32_acc), "{width}");
            }
        }
    }
}
