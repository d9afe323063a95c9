//! ttnn's non-causal `scaled_dot_product_attention`: a running softmax over chunks of keys.

mod blocking;
mod shape;
mod softmax;

use anyhow::{Result, bail};
use rayon::prelude::*;

pub use shape::SdpaShape;

use self::blocking::{Blocking, Chunk};
use self::softmax::RunningSoftmax;
use super::datapath::Datapath;
use super::vector_unit::mul;
use crate::hardware::{DType, SdpaConfig, TILE, tiles};
use crate::tensix::formats::{add_in_l1_bf16, pack_bf16};
use crate::tensix::matrix::{
    ActivationTile, Tile, WeightTile, ZERO_TILE, multiply_accumulate, tile_of, vectorised,
};
use crate::tensor::{Tensor, round_to_bf16};

/// Attention over `[batch, heads, seq, head_dim]`. The mask is added to the scaled scores, and
/// either of its leading dimensions may be 1.
///
/// As in ttnn, a mask that ends inside a tile is padded with zeros, which admits the pad keys.
pub fn sdpa(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    kv_dtype: DType,
    config: &SdpaConfig,
) -> Result<Tensor> {
    let shape = SdpaShape::of(q, k, v, mask)?;
    if let Some(reason) = shape.refusal(kv_dtype, config, None) {
        bail!(reason);
    }
    let blocking = Blocking::new(&shape, config);
    let mut result = Tensor::zeros(q.shape());
    let heads = result.data_mut().par_chunks_mut(shape.queries * shape.head_dim);
    heads.enumerate().for_each(|(index, output)| {
        let kv_index = index / (q.batch() / k.batch());
        let head = Head {
            shape: &shape,
            blocking: &blocking,
            path: config.compute.into(),
            scale: config.scale,
            queries: q.matrix(index),
            keys: weight_tiles(k.matrix(kv_index), shape.head_dim, true),
            values: weight_tiles(v.matrix(kv_index), shape.head_dim, false),
            mask: mask.map(|mask| mask.matrix(mask_index(mask, q, index))),
        };
        output.par_chunks_mut(TILE * shape.head_dim).enumerate().for_each(|(tile_row, rows)| {
            let strip = head.attend(tile_row);
            for (index, row) in rows.chunks_mut(shape.head_dim).enumerate() {
                for (target, tile) in row.as_chunks_mut().0.iter_mut().zip(&strip) {
                    *target = tile[index];
                }
            }
        });
    });
    Ok(result)
}

/// Which of the mask's matrices goes with matrix `index` of `q`.
fn mask_index(mask: &Tensor, q: &Tensor, index: usize) -> usize {
    let (heads, masks) = (q.shape()[1], mask.shape());
    index / heads % masks[0] * masks[1] + index % heads % masks[1]
}

/// The 32-bit kernel adds masks and sums on the matrix unit; the 16-bit one has the packer do it.
#[inline(always)]
fn combine(path: Datapath, total: f32, addend: f32) -> f32 {
    if path.fp32_acc { path.add(total, addend) } else { add_in_l1_bf16(total, addend) }
}

/// Keys or values as right operands: for each 32 keys, the tiles along the head.
fn weight_tiles(matrix: &[f32], head_dim: usize, transposed: bool) -> Vec<Vec<WeightTile>> {
    let prepare = |mut tile: Tile| {
        if transposed {
            tile = std::array::from_fn(|row| std::array::from_fn(|col| tile[col][row]));
        }
        WeightTile::new(&tile)
    };
    (0..tiles(matrix.len() / head_dim))
        .map(|row| {
            (0..tiles(head_dim)).map(|col| prepare(tile_of(matrix, head_dim, [row, col]))).collect()
        })
        .collect()
}

struct Head<'a> {
    shape: &'a SdpaShape,
    blocking: &'a Blocking,
    path: Datapath,
    scale: f32,
    queries: &'a [f32],
    keys: Vec<Vec<WeightTile>>,
    values: Vec<Vec<WeightTile>>,
    mask: Option<&'a [f32]>,
}

impl Head<'_> {
    /// The output tiles for one tile row of queries.
    fn attend(&self, tile_row: usize) -> Vec<Tile> {
        let head_dim = self.shape.head_dim;
        let queries: Vec<_> = (0..tiles(head_dim))
            .map(|col| ActivationTile::new(&tile_of(self.queries, head_dim, [tile_row, col])))
            .collect();
        let rows = TILE.min(self.shape.queries - tile_row * TILE);
        let mut softmax = RunningSoftmax::new(self.path, self.scale, rows);
        for chunk in self.blocking.chunks(tile_row) {
            let scores = |col| {
                vectorised(
                    #[inline(always)]
                    || self.scores(&queries, [tile_row, col]),
                )
            };
            let mut scores: Vec<Tile> = chunk.tiles.clone().map(scores).collect();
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
        match self.mask {
            Some(mask) if real_keys > 0 => {
                // The kernel scales after masking, so ttnn first divides the mask by the scale.
                let inverse = round_to_bf16(self.scale.recip());
                let mut tile = tile_of(mask, self.shape.keys, [row, col]);
                for value in tile.as_flattened_mut() {
                    *value = pack_bf16(round_to_bf16(mul(*value, inverse)));
                }
                Some(tile)
            }
            _ if real_keys < TILE => {
                let hide = |key| if key < real_keys { 0.0 } else { f32::NEG_INFINITY };
                Some([std::array::from_fn(hide); TILE])
            }
            _ => None,
        }
    }

    /// A chunk's softmax weights times its values, in bf16.
    fn weigh_values(&self, weights: &[Tile], chunk: &Chunk) -> Vec<Tile> {
        let mut total = vec![ZERO_TILE; tiles(self.shape.head_dim)];
        let values = &self.values[chunk.tiles.start..];
        for (weights, values) in weights.chunks(chunk.block).zip(values.chunks(chunk.block)) {
            let mut partial = vec![ZERO_TILE; total.len()];
            for (weight, values) in weights.iter().map(ActivationTile::new).zip(values) {
                for (sum, value) in partial.iter_mut().zip(values) {
                    multiply_accumulate(
                        sum,
                        &weight,
                        value,
                        self.path.fidelity,
                        self.path.fp32_acc,
                    );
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
