//! The running softmax of one tile row of queries.

use super::super::datapath::Datapath;
use super::super::functions::{exp, exp_linear, exp_rescale, reciprocal, reciprocal_bf16};
use super::super::vector_unit::{flush, mul, truncate_to_bf16};
use super::combine;
use crate::hardware::TILE;
use crate::tensix::formats::{add_in_l1_bf16, pack_bf16, truncate_to_tf32};
use crate::tensix::matrix::{Tile, ZERO_TILE, vectorised};

pub struct RunningSoftmax {
    path: Datapath,
    scale: f32,
    /// The rows that hold real queries. The rest are skipped.
    rows: usize,
    /// Each row's largest score so far, cut to bf16.
    largest: [f32; TILE],
    /// Each row's weights summed across tiles. Its 32 columns are joined only at the end.
    sums: Tile,
    /// The weighted values, in bf16 at either accumulation. Empty before the first chunk.
    output: Vec<Tile>,
}

impl RunningSoftmax {
    pub fn new(path: Datapath, scale: f32, rows: usize) -> Self {
        let largest = [f32::NEG_INFINITY; TILE];
        Self { path, scale, rows, largest, sums: ZERO_TILE, output: Vec::new() }
    }

    /// Takes in a chunk's scores. `weigh` multiplies the weights made from them by the values.
    pub fn absorb(&mut self, scores: &mut [Tile], weigh: impl FnOnce(&[Tile]) -> Vec<Tile>) {
        let earlier_largest = self.largest;
        let mut sums = vectorised(
            #[inline(always)]
            || self.exponentiate(scores),
        );
        let mut output = weigh(scores);
        if !self.output.is_empty() {
            vectorised(
                #[inline(always)]
                || self.carry_over(&earlier_largest, &mut sums, &mut output),
            );
        }
        (self.sums, self.output) = (sums, output);
    }

    /// Turns scores into weights relative to the new largest score, and returns their sums.
    #[inline(always)]
    fn exponentiate(&mut self, scores: &mut [Tile]) -> Tile {
        let (path, scale) = (self.path, self.scale);
        let mut sums = ZERO_TILE;
        for (row, sums) in sums.iter_mut().enumerate().take(self.rows) {
            let row_scores = scores.iter().flat_map(|tile| &tile[row]).copied();
            let largest = truncate_to_bf16(row_scores.fold(self.largest[row], f32::max));
            self.largest[row] = largest;
            for tile in scores.iter_mut() {
                let weights = &mut tile[row];
                if path.fp32_acc {
                    for score in weights.iter_mut() {
                        *score = mul(path.subtract(*score, largest), scale);
                    }
                    *weights = exp(*weights);
                    for (sum, &weight) in sums.iter_mut().zip(weights.iter()) {
                        *sum = flush(*sum + weight);
                    }
                } else {
                    // This kernel takes the rough exponential even with `exp_approx_mode` off.
                    for (score, sum) in weights.iter_mut().zip(sums.iter_mut()) {
                        *score = exp_linear(path.subtract(*score, largest), scale);
                        *sum = add_in_l1_bf16(*sum, *score);
                    }
                }
            }
        }
        scores.iter_mut().for_each(|tile| tile[self.rows..].fill([0.0; TILE]));
        sums
    }

    /// Adds the earlier chunks' totals to a new chunk's, shrunk by as much as the largest score rose.
    #[inline(always)]
    fn carry_over(&self, earlier_largest: &[f32; TILE], sums: &mut Tile, output: &mut [Tile]) {
        let path = self.path;
        for row in 0..self.rows {
            let drop = path.subtract(earlier_largest[row], self.largest[row]);
            let factor = pack_bf16(exp_rescale(drop, self.scale, path.fp32_acc));
            for (sum, &earlier) in sums[row].iter_mut().zip(&self.sums[row]) {
                *sum = combine(path, *sum, path.multiply(earlier, factor));
            }
            for (tile, earlier) in output.iter_mut().zip(&self.output) {
                for (value, &earlier) in tile[row].iter_mut().zip(&earlier[row]) {
                    *value = add_in_l1_bf16(*value, path.multiply(earlier, factor));
                }
            }
        }
    }

    /// Divides each row by the sum of its weights.
    #[inline(always)]
    pub fn finish(mut self) -> Vec<Tile> {
        let path = self.path;
        for row in 0..self.rows {
            let sum = path.sum(&self.sums[row]);
            let inverse = if path.fp32_acc {
                reciprocal(truncate_to_tf32(sum))
            } else {
                pack_bf16(reciprocal_bf16(sum))
            };
            for tile in &mut self.output {
                for value in &mut tile[row] {
                    *value = pack_bf16(path.multiply(*value, inverse));
                }
            }
        }
        self.output
    }
}
