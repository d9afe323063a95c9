//! The running softmax of one tile row of queries.

use super::super::datapath::Datapath;
use super::super::functions::{
    exp, exp_for_register, exp_linear, exp_rescale, reciprocal, reciprocal_bf16,
};
use super::super::vector::Vector;
use super::super::vector_unit::{flush, reciprocal_estimate, truncate_to_bf16};
use super::AttentionKernel;
use crate::hardware::TILE;
use crate::tensix::formats::{add_in_l1_bf16, pack_bf16, truncate_to_tf32};
use crate::tensix::matrix::{Tile, ZERO_TILE, vectorised};

/// The 32-bit kernel adds masks and sums on the matrix unit; the 16-bit one has the packer do it.
#[inline(always)]
pub fn combine(path: Datapath, total: f32, addend: f32) -> f32 {
    if path.fp32_acc { path.add(total, addend) } else { add_in_l1_bf16(total, addend) }
}

pub struct RunningSoftmax {
    path: Datapath,
    attention: AttentionKernel,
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
    pub fn new(attention: &AttentionKernel, rows: usize) -> Self {
        let largest = [f32::NEG_INFINITY; TILE];
        let path = attention.compute.into();
        Self { path, attention: *attention, rows, largest, sums: ZERO_TILE, output: Vec::new() }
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
        let (path, scale) = (self.path, self.attention.scale);
        let mut sums = ZERO_TILE;
        for (row, sums) in sums.iter_mut().enumerate().take(self.rows) {
            let row_scores = scores.iter().flat_map(|tile| &tile[row]).copied();
            let largest = truncate_to_bf16(row_scores.fold(self.largest[row], f32::max));
            self.largest[row] = largest;
            for tile in scores.iter_mut() {
                let weights = &mut tile[row];
                for score in weights.iter_mut() {
                    *score = path.subtract(*score, largest);
                }
                // The 16-bit kernel takes the rough exponential even with `exp_approx_mode` off.
                if path.fp32_acc && !self.attention.exp_approx {
                    *weights = exp(Vector(*weights).times(scale)).0;
                } else {
                    for score in weights.iter_mut() {
                        *score = path.store(exp_linear(*score, scale));
                    }
                }
                for (sum, &weight) in sums.iter_mut().zip(weights.iter()) {
                    *sum = if path.fp32_acc {
                        flush(*sum + weight)
                    } else {
                        add_in_l1_bf16(*sum, weight)
                    };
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
        let drops = Vector::from_fn(|row| path.subtract(earlier_largest[row], self.largest[row]));
        let drops = drops.times(truncate_to_bf16(self.attention.scale));
        let exp = if self.attention.exp_approx { exp_for_register } else { exp_rescale };
        let factors = exp(drops, path.fp32_acc).0;
        for row in 0..self.rows {
            let factor = pack_bf16(factors[row]);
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

    /// Divides each row by the sum of its weights. The result is still to be packed.
    #[inline(always)]
    pub fn finish(mut self) -> Vec<Tile> {
        let path = self.path;
        let sums = Vector(self.sums.map(|row| truncate_to_tf32(path.sum(&row))));
        let inverses = match (self.attention.compute.math_approx_mode, path.fp32_acc) {
            (true, _) => sums.map(reciprocal_estimate),
            (false, true) => reciprocal(sums, true),
            (false, false) => sums.map(|sum| pack_bf16(reciprocal_bf16(sum))),
        };
        for tile in &mut self.output {
            for (row, inverse) in tile.iter_mut().zip(inverses.0).take(self.rows) {
                for value in row {
                    *value = path.multiply(*value, inverse);
                }
            }
        }
        self.output
    }
}
