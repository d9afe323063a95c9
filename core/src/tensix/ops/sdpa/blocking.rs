//! How ttnn cuts attention into blocks, as far as that decides the order of sums. Sizes are in tiles.

use std::ops::Range;

use super::AttentionKernel;
use super::SdpaShape;
use crate::hardware::tiles;

/// The tiles that the 16-bit registers hold at once.
const REGISTERS: usize = 8;

/// The keys of one step of the running softmax.
pub struct KeyChunk {
    pub tiles: Range<usize>,
    /// The product with the values is summed in registers over this many tiles, then added in L1.
    pub block: usize,
}

pub struct Chunking {
    q_chunk: usize,
    k_chunk: usize,
    query_tiles: usize,
    /// The key tiles visited, whole tiles of padding included.
    key_tiles: usize,
    /// A causal chunk of queries visits only the keys up to its own end.
    causal: bool,
    /// The 16-bit kernel multiplies this many rows of each query chunk by the values while the
    /// exponentials are still being taken, one subblock of scores at a time.
    early_rows: usize,
    score_subblock: [usize; 2],
    output_subblock_width: usize,
}

impl Chunking {
    pub fn new(shape: &SdpaShape, config: &AttentionKernel) -> Self {
        let causal = config.causal;
        let (q_chunk, k_chunk) = (tiles(config.q_chunk), tiles(config.k_chunk));
        let fp32_acc = config.compute.fp32_acc;
        let padding = if shape.masked || fp32_acc || causal { k_chunk } else { 1 };
        Self {
            q_chunk,
            k_chunk,
            query_tiles: tiles(shape.queries),
            key_tiles: tiles(shape.keys).next_multiple_of(padding),
            causal,
            early_rows: if fp32_acc { 0 } else { row_group(q_chunk, tiles(shape.head_dim)) },
            score_subblock: subblock([q_chunk, k_chunk], REGISTERS),
            output_subblock_width: subblock([q_chunk, tiles(shape.head_dim)], 2)[1],
        }
    }

    /// The chunks that a tile row of queries goes through.
    pub fn chunks(&self, tile_row: usize) -> impl Iterator<Item = KeyChunk> {
        let is_early = tile_row % self.q_chunk < self.early_rows;
        let widest = if is_early { self.score_subblock[1] } else { self.k_chunk };
        let own_end = (tile_row + 1).next_multiple_of(self.q_chunk);
        let end = if self.causal { self.key_tiles.min(own_end) } else { self.key_tiles };
        (0..end).step_by(self.k_chunk).map(move |start| {
            let tiles = start..end.min(start + self.k_chunk);
            let block = (1..=widest).rfind(|&width| tiles.len().is_multiple_of(width));
            KeyChunk { tiles, block: block.unwrap_or(1) }
        })
    }

    /// Whether a product of the 16-bit kernel follows one that keeps the other operand in place,
    /// as happens when one's subblock is taller than wide and the other's is not.
    pub fn swaps_kept_operand(&self) -> bool {
        let is_tall = self.early_rows > self.output_subblock_width;
        let scores_differ = |chunk: KeyChunk| (self.score_subblock[0] > chunk.block) != is_tall;
        let first_rows = (0..self.query_tiles).step_by(self.q_chunk);
        // An odd last row is not tall, and a third group of rows follows the first one's 1x1 sum.
        first_rows.flat_map(|row| self.chunks(row)).any(scores_differ)
            || is_tall && ![2, 4].contains(&self.q_chunk)
    }
}

/// How many tile rows of output the 16-bit kernel makes at a time.
pub fn row_group(q_chunk: usize, head_tiles: usize) -> usize {
    match subblock([q_chunk, head_tiles], 2) {
        [1, width] if 2 * width <= REGISTERS => q_chunk.min(2),
        [height, _] => height,
    }
}

/// The largest subblock that divides `block`; among equals the squarest, and then the widest.
fn subblock(block: [usize; 2], max_height: usize) -> [usize; 2] {
    (1..=max_height)
        .flat_map(|height| (1..=REGISTERS / height).map(move |width| [height, width]))
        .filter(|&[height, width]| {
            block[0].is_multiple_of(height) && block[1].is_multiple_of(width)
        })
        .max_by_key(|&[height, width]| (height * width, height.min(width), width))
        .unwrap_or([1, 1])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{ComputeConfig, Fidelity};

    /// Each case was run at LoFi on the simulator, which either finished or stopped or hung.
    #[test]
    fn the_swap_is_found_where_the_simulator_fails() {
        for ([keys, head_dim, q_chunk, k_chunk], fails) in [
            ([512, 128, 128, 256], false),
            ([128, 64, 128, 128], false),
            ([64, 32, 128, 32], false),
            ([192, 64, 96, 96], false),
            ([64, 64, 64, 32], true),
            ([128, 32, 64, 64], true),
            ([160, 128, 64, 128], true),
            ([64, 32, 192, 32], true),
            ([330, 96, 224, 160], true),
            ([200, 32, 512, 64], true),
        ] {
            let shape = SdpaShape { heads: 1, queries: q_chunk, keys, head_dim, masked: false };
            let compute = ComputeConfig::new(Fidelity::LoFi, false);
            let config = AttentionKernel {
                scale: 1.0,
                q_chunk,
                k_chunk,
                compute,
                causal: false,
                exp_approx: false,
                q_dtype: Default::default(),
                kv_dtype: Default::default(),
                mask_dtype: Default::default(),
            };
            assert_eq!(Chunking::new(&shape, &config).swaps_kept_operand(), fails, "{shape:?}");
        }
    }
}
