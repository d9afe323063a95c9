//! ttnn's `scaled_dot_product_attention`: a running softmax over chunks of keys.

mod blocking;
mod buffers;
mod decode;
mod settings;
mod shape;
mod softmax;
mod strips;

use anyhow::Result;
use rayon::prelude::*;

pub use decode::{DecodeAttention, Visible};
pub use settings::AttentionKernel;
pub use shape::SdpaShape;

use self::blocking::{Chunking, KeyChunk};
use self::softmax::{RunningSoftmax, combine};
use self::strips::{query_strip, transposed, write_strip};
use super::binary::{BinaryKernel, Operator, Side};
use super::datapath::Datapath;
use crate::hardware::{TILE, tiles};
use crate::tensix::formats::{add_in_l1_bf16, pack};
use crate::tensix::matrix::{
    ActivationTile, Tile, WeightTile, ZERO_TILE, multiply_accumulate, tile_of, vectorised,
};
use crate::tensor::Tensor;

impl AttentionKernel {
    /// Attention over `[batch, heads, seq, head_dim]`. The mask is added to the scaled scores, and
    /// either of its leading dimensions may be 1. As in ttnn, a mask that ends inside a tile is padded
    /// with zeros, which admits the pad keys.
    ///
    /// Neighbouring heads of `q` share a head of `k` and `v` if those have fewer.
    pub fn compute(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let shape = SdpaShape::of(q.shape(), k.shape(), v.shape(), mask.map(Tensor::shape))?;
        self.check(&shape, None).map_err(anyhow::Error::msg)?;
        // The kernel scales after masking, so ttnn first divides the mask by the scale.
        let divided = mask.filter(|_| self.scale != 1.0).map(|mask| {
            let terms = [Side::Tensor(mask, self.mask_dtype), Side::Scalar(self.scale.recip())];
            BinaryKernel::plain(Operator::Multiply, self.mask_dtype).compute(terms, mask.shape())
        });
        let mask = divided.as_ref().or(mask);
        let blocking = Chunking::new(&shape, self);
        let (group, size) = (q.batch() / k.batch(), shape.queries * shape.head_dim);
        let mut result = Tensor::zeros(q.shape());
        let groups = result.data_mut().par_chunks_mut(group * size);
        groups.enumerate().for_each(|(kv_index, outputs)| {
            let keys = weight_tiles(k.matrix(kv_index), shape.head_dim, true);
            let values = weight_tiles(v.matrix(kv_index), shape.head_dim, false);
            for (index, output) in (kv_index * group..).zip(outputs.chunks_mut(size)) {
                let head = TiledHead {
                    attention: self,
                    shape: &shape,
                    blocking: &blocking,
                    path: self.compute.into(),
                    queries: q.matrix(index),
                    keys: &keys,
                    values: &values,
                    mask: mask.map(|mask| mask.matrix(mask_index(mask, q, index))),
                };
                head.fill(output);
            }
        });
        Ok(result)
    }
}

/// Which of the mask's matrices goes with matrix `index` of `q`.
fn mask_index(mask: &Tensor, q: &Tensor, index: usize) -> usize {
    let (heads, masks) = (q.shape()[1], mask.shape());
    index / heads % masks[0] * masks[1] + index % heads % masks[1]
}

/// Keys or values as right operands: for each 32 keys, the tiles along the head.
fn weight_tiles(matrix: &[f32], head_dim: usize, are_keys: bool) -> Vec<Vec<WeightTile>> {
    let prepare = |tile: Tile| WeightTile::new(&if are_keys { transposed(&tile) } else { tile });
    (0..tiles(matrix.len() / head_dim))
        .map(|row| {
            (0..tiles(head_dim)).map(|col| prepare(tile_of(matrix, head_dim, [row, col]))).collect()
        })
        .collect()
}

struct TiledHead<'a> {
    attention: &'a AttentionKernel,
    shape: &'a SdpaShape,
    blocking: &'a Chunking,
    path: Datapath,
    queries: &'a [f32],
    keys: &'a [Vec<WeightTile>],
    values: &'a [Vec<WeightTile>],
    mask: Option<&'a [f32]>,
}

impl TiledHead<'_> {
    fn fill(&self, output: &mut [f32]) {
        let head_dim = self.shape.head_dim;
        output.par_chunks_mut(TILE * head_dim).enumerate().for_each(|(tile_row, rows)| {
            write_strip(&self.attend(tile_row), rows, head_dim);
            pack(rows, self.attention.q_dtype);
        });
    }

    /// The output tiles for one tile row of queries.
    fn attend(&self, tile_row: usize) -> Vec<Tile> {
        let queries = query_strip(self.queries, self.shape.head_dim, tile_row);
        let rows = TILE.min(self.shape.queries - tile_row * TILE);
        let mut softmax = RunningSoftmax::new(self.attention, rows);
        // Tiles past the diagonal weigh nothing, but a chunk of them still rescales what came before.
        let visible = if self.attention.causal { tile_row + 1 } else { usize::MAX };
        for chunk in self.blocking.chunks(tile_row) {
            let scores = |col| {
                vectorised(
                    #[inline(always)]
                    || self.scores(&queries, [tile_row, col]),
                )
            };
            let cols = chunk.tiles.start..chunk.tiles.end.min(visible);
            let mut scores: Vec<Tile> = cols.map(scores).collect();
            softmax.absorb(&mut scores, |weights| self.weigh_values(weights, &chunk));
        }
        vectorised(
            #[inline(always)]
            || softmax.finish(),
        )
    }

    /// One tile of masked, unscaled scores.
    #[inline(always)]
    fn scores(&self, queries: &[ActivationTile], [row, col]: [usize; 2]) -> Tile {
        let mut scores = ZERO_TILE;
        for (query, key) in queries.iter().zip(self.keys.get(col).into_iter().flatten()) {
            multiply_accumulate(&mut scores, query, key, self.path.fidelity, self.path.fp32_acc);
        }
        if let Some(mask) = self.mask_tile([row, col]) {
            for (score, &mask) in scores.as_flattened_mut().iter_mut().zip(mask.as_flattened()) {
                *score = combine(self.path, *score, mask);
            }
        }
        scores
    }

    #[inline(always)]
    fn mask_tile(&self, [row, col]: [usize; 2]) -> Option<Tile> {
        let real_keys = self.shape.keys.saturating_sub(col * TILE);
        let hiding = |first: usize| {
            std::array::from_fn(|key| if key < first { 0.0 } else { f32::NEG_INFINITY })
        };
        match self.mask {
            Some(mask) if real_keys > 0 => Some(tile_of(mask, self.shape.keys, [row, col])),
            _ if self.attention.causal && row == col => {
                Some(std::array::from_fn(|query| hiding(query + 1)))
            }
            _ if real_keys < TILE => Some([hiding(real_keys); TILE]),
            _ => None,
        }
    }

    /// A chunk's softmax weights times its values, in bf16.
    fn weigh_values(&self, weights: &[Tile], chunk: &KeyChunk) -> Vec<Tile> {
        let Datapath { fidelity, fp32_acc } = self.path;
        let mut total = vec![ZERO_TILE; tiles(self.shape.head_dim)];
        let values = self.values.get(chunk.tiles.start..).unwrap_or_default();
        for (weights, values) in weights.chunks(chunk.block).zip(values.chunks(chunk.block)) {
            let mut partial = vec![ZERO_TILE; total.len()];
            for (weight, values) in weights.iter().map(ActivationTile::new).zip(values) {
                for (sum, value) in partial.iter_mut().zip(values) {
                    multiply_accumulate(sum, &weight, value, fidelity, fp32_acc);
                }
            }
            let totals = total.as_flattened_mut().as_flattened_mut();
            for (total, &partial) in totals.iter_mut().zip(partial.as_flattened().as_flattened()) {
                *total = add_in_l1_bf16(*total, partial);
            }
        }
        total
    }
}
