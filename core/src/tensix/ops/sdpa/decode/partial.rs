//! The softmax of up to a tile of queries over some of their keys. Every step is packed to bf16.

use super::settings::DecodeAttention;
use crate::hardware::TILE;
use crate::tensix::formats::pack_bf16;
use crate::tensix::matrix::Tile;
use crate::tensix::ops::datapath::Datapath;
use crate::tensix::ops::functions::{
    exp_for_register, exp_linear, exp_rescale, exp_tile, reciprocal,
};
use crate::tensix::ops::vector::Vector;
use crate::tensix::ops::vector_unit::{mad, mul, reciprocal_estimate, truncate_to_bf16};

/// Each lane of a vector belongs to one query.
pub struct Partial<'a> {
    settings: &'a DecodeAttention,
    path: Datapath,
    /// The rows that hold real queries. The rest are skipped.
    rows: usize,
    largest: Vector,
    sums: Vector,
    /// The weighted values. Empty before the first chunk.
    output: Vec<Tile>,
}

impl<'a> Partial<'a> {
    pub fn new(settings: &'a DecodeAttention, rows: usize) -> Self {
        let largest = Vector::from_fn(|row| if row < rows { f32::NEG_INFINITY } else { 0.0 });
        let path = settings.compute.into();
        Self { settings, path, rows, largest, sums: 0f32.into(), output: Vec::new() }
    }

    /// Takes in a chunk's scores. `weigh` multiplies the weights made from them by the values.
    pub fn absorb(&mut self, scores: &mut [Tile], weigh: impl FnOnce(&[Tile]) -> Vec<Tile>) {
        let (path, earlier_largest) = (self.path, self.largest);
        let mut sums = Vector::from(0.0);
        for row in 0..self.rows {
            let row_scores = scores.iter().flat_map(|tile| &tile[row]).copied();
            let largest = row_scores.fold(self.largest.0[row], f32::max);
            self.largest.0[row] = largest;
            let mut sum = 0.0;
            for tile in scores.iter_mut() {
                tile[row] = self.weights(Vector(tile[row]).map(|x| path.subtract(x, largest))).0;
                let step = if self.settings.half_tiles { TILE / 2 } else { TILE };
                sum = tile[row].chunks(step).fold(sum, |sum, part| path.sum_row(sum, part, 1.0));
            }
            sums.0[row] = pack_bf16(sum);
        }
        let output = weigh(scores);
        if self.output.is_empty() {
            (self.sums, self.output) = (sums, output);
            self.map_output(|_, value| value);
            return;
        }

        let drops =
            Vector::from_fn(|row| path.subtract(earlier_largest.0[row], self.largest.0[row]));
        let exp = if self.settings.exp_approx { exp_for_register } else { exp_rescale };
        let factors = exp(self.scaled(drops), path.fp32_acc).map(pack_bf16);
        self.sums = Vector::from_fn(|row| {
            let carried = pack_bf16(path.multiply(self.sums.0[row], factors.0[row]));
            pack_bf16(path.add(sums.0[row], carried))
        });
        self.scale_output(factors);
        self.add_output(&output);
    }

    /// Takes in another core's result.
    pub fn merge(&mut self, mut other: Self) {
        let path = self.path;
        let largest = Vector::from_fn(|row| self.largest.0[row].max(other.largest.0[row]));
        let [own, others] = [self.largest, other.largest].map(|earlier| {
            let factors = exp_for_register(self.scaled(earlier.plus(-largest)), path.fp32_acc);
            factors.map(|factor| path.store_rounded(factor))
        });
        self.largest = largest;
        self.sums = Vector::from_fn(|row| {
            let kept = path.store(mul(own.0[row], self.sums.0[row]));
            let (factor, sum) = (others.0[row], other.sums.0[row]);
            // With 32-bit registers there is no room to store the second product, so it is fused.
            let total = match path.fp32_acc {
                true => mad(factor, sum, kept),
                false => mad(1.0, path.store(mul(factor, sum)), kept),
            };
            pack_bf16(path.store(total))
        });
        self.scale_output(own.map(pack_bf16));
        other.scale_output(others.map(pack_bf16));
        self.add_output(&other.output);
    }

    /// Divides each row by the sum of its weights.
    pub fn finish(mut self) -> Vec<Tile> {
        let inverses = match self.settings.compute.math_approx_mode {
            true => self.sums.map(reciprocal_estimate),
            false => reciprocal(self.sums, self.path.fp32_acc),
        };
        self.scale_output(inverses.map(pack_bf16));
        self.output
    }

    /// The exponentials of scores less the largest. Half tiles always take the rough one.
    fn weights(&self, drops: Vector) -> Vector {
        let (path, scale) = (self.path, self.settings.scale);
        if self.settings.exp_approx || self.settings.half_tiles {
            drops.map(|drop| pack_bf16(path.store(exp_linear(drop, scale))))
        } else {
            exp_tile(drops.times(scale).map(|x| path.store(x)), false, path.fp32_acc).map(pack_bf16)
        }
    }

    /// Rescaling cuts the scale to bf16.
    fn scaled(&self, drops: Vector) -> Vector {
        drops.times(truncate_to_bf16(self.settings.scale))
    }

    fn scale_output(&mut self, factors: Vector) {
        let path = self.path;
        self.map_output(|[_, row, _], value| path.multiply(value, factors.0[row]));
    }

    fn add_output(&mut self, addends: &[Tile]) {
        let path = self.path;
        self.map_output(|[tile, row, col], value| {
            path.add(value, pack_bf16(addends[tile][row][col]))
        });
    }

    /// Changes and packs each value, given its tile, row and column.
    fn map_output(&mut self, change: impl Fn([usize; 3], f32) -> f32) {
        for (index, tile) in self.output.iter_mut().enumerate() {
            for (row, values) in tile.iter_mut().enumerate().take(self.rows) {
                *values =
                    Vector::from_fn(|col| pack_bf16(change([index, row, col], values[col]))).0;
            }
        }
    }
}
