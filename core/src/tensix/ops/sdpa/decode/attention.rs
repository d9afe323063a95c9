//! Decode attention over a cache: the products, the masks, and the tree of cores.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::partial::Partial;
use super::settings::DecodeAttention;
use crate::hardware::{TILE, tiles};
use crate::tensix::formats::{pack, pack_bf16};
use crate::tensix::matrix::{
    ActivationTile, Tile, WeightTile, ZERO_TILE, multiply_accumulate, tile_of,
};
use crate::tensix::ops::cache::CacheLayout;
use crate::tensix::ops::datapath::Datapath;
use crate::tensix::ops::sdpa::strips::{query_strip, transposed, write_strip};
use crate::tensor::Tensor;

/// Which keys the queries see.
#[derive(Clone, Copy)]
pub struct Visible<'a> {
    /// The last for each user. A user without one is skipped.
    pub last: &'a [Option<usize>],
    /// It is `[users or 1, 1, heads, seq]`, and is added before the scores are scaled.
    pub mask: Option<&'a Tensor>,
}

impl DecodeAttention {
    /// Attention of `q`, which is `[1, users, heads, head_dim]`, to the caches of keys and values.
    /// ttnn leaves a skipped user's result unwritten; here it is zero.
    pub fn compute(
        &self,
        q: &Tensor,
        [k, v]: [&Tensor; 2],
        layout: CacheLayout,
        visible: Visible,
    ) -> Result<Tensor> {
        let (width, kv_heads) = (q.cols(), k.shape()[1]);
        let group = q.rows() / kv_heads;
        let mut result = Tensor::zeros(q.shape());
        let groups = result.data_mut().par_chunks_mut(group * width).enumerate();
        groups.try_for_each(|(index, outputs)| {
            let (user, kv_head) = (index / kv_heads, index % kv_heads);
            let Some(last) = visible.last[user] else { return Ok(()) };
            layout.row(user, kv_head, last)?;
            let seen = self.seen(last);
            let first_rows = (seen.start / TILE..tiles(seen.end))
                .map(|tile| layout.row(user, kv_head, tile * TILE))
                .collect::<Result<Vec<_>>>()?;
            for (band, output) in outputs.chunks_mut(TILE * width).enumerate() {
                let queries = &q.data()[(index * group + band * TILE) * width..][..output.len()];
                let head = QueryGroup {
                    settings: self,
                    path: self.compute.into(),
                    rows: output.len() / width,
                    queries: query_strip(queries, width, 0),
                    caches: [k, v],
                    seen: seen.clone(),
                    first_rows: &first_rows,
                    mask: visible.mask.map(|mask| {
                        &mask.matrix(user % mask.shape()[0])
                            [(kv_head * group + band * TILE) * mask.cols()..]
                    }),
                };
                head.fill(output);
            }
            anyhow::Ok(())
        })?;
        Ok(result)
    }
}

/// Up to a tile of queries that share a head of keys.
struct QueryGroup<'a> {
    settings: &'a DecodeAttention,
    path: Datapath,
    rows: usize,
    queries: Vec<ActivationTile>,
    caches: [&'a Tensor; 2],
    seen: Range<usize>,
    /// The cache's row at which each tile of the keys that are seen starts.
    first_rows: &'a [usize],
    mask: Option<&'a [f32]>,
}

impl<'a> QueryGroup<'a> {
    fn fill(&self, output: &mut [f32]) {
        let strip = self.merged(0..self.settings.cores_per_head).map(Partial::finish);
        write_strip(&strip.unwrap_or_default(), output, self.caches[1].cols());
        pack(output, self.settings.q_dtype);
    }

    /// The result of some cores, if any has keys. The last one takes in ever larger powers of two.
    fn merged(&self, cores: Range<usize>) -> Option<Partial<'a>> {
        if cores.len() == 1 {
            return self.of_core(cores.start);
        }
        let split = cores.start + cores.len().next_power_of_two() / 2;
        let mut own = self.merged(split..cores.end)?;
        if let Some(other) = self.merged(cores.start..split) {
            own.merge(other);
        }
        Some(own)
    }

    fn of_core(&self, core: usize) -> Option<Partial<'a>> {
        let size = self.settings.chunk_tiles(self.seen.end - 1);
        let (first, end) = (self.seen.start / TILE, tiles(self.seen.end));
        let share = self.settings.share(&(first / size..end.div_ceil(size)), core);
        let mut partial = (!share.is_empty()).then(|| Partial::new(self.settings, self.rows))?;
        for chunk in share {
            // Tiles that are masked whole weigh nothing.
            let tiles = first.max(chunk * size)..end.min((chunk + 1) * size);
            let mut scores: Vec<Tile> = tiles.clone().map(|tile| self.scores(tile)).collect();
            partial.absorb(&mut scores, |weights| self.weigh_values(weights, tiles));
        }
        Some(partial)
    }

    /// The keys (0) or values (1) at one tile of positions, along the head.
    fn cached(&self, which: usize, tile: usize) -> impl Iterator<Item = Tile> {
        let (cache, row) = (self.caches[which], self.first_rows[tile - self.seen.start / TILE]);
        let rows = &cache.matrix(row / cache.rows())[row % cache.rows() * cache.cols()..];
        (0..tiles(cache.cols())).map(move |col| tile_of(rows, cache.cols(), [0, col]))
    }

    /// One tile of masked, unscaled scores.
    fn scores(&self, tile: usize) -> Tile {
        let Datapath { fidelity, fp32_acc } = self.path;
        let mut scores = ZERO_TILE;
        for (query, keys) in self.queries.iter().zip(self.cached(0, tile)) {
            let keys = WeightTile::new(&transposed(&keys));
            multiply_accumulate(&mut scores, query, &keys, fidelity, fp32_acc);
        }
        for (row, scores) in scores.iter_mut().enumerate().take(self.rows) {
            for (key, score) in (tile * TILE..).zip(scores) {
                let mask = match self.mask {
                    _ if !self.seen.contains(&key) => Some(f32::NEG_INFINITY),
                    mask => mask.map(|mask| mask[row * self.seen.end + key]),
                };
                let packed = pack_bf16(*score);
                *score = mask.map_or(packed, |mask| pack_bf16(self.path.add(packed, mask)));
            }
        }
        scores
    }

    fn weigh_values(&self, weights: &[Tile], tiles: Range<usize>) -> Vec<Tile> {
        let Datapath { fidelity, fp32_acc } = self.path;
        let mut total = vec![ZERO_TILE; self.queries.len()];
        for (weights, tile) in weights.iter().map(ActivationTile::new).zip(tiles) {
            for (sum, values) in total.iter_mut().zip(self.cached(1, tile)) {
                multiply_accumulate(sum, &weights, &WeightTile::new(&values), fidelity, fp32_acc);
            }
        }
        total
    }
}
