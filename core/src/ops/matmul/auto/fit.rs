//! How ttnn shrinks a block until it expects it to fit L1.

use std::cmp::Reverse;

use crate::hardware::l1::TENSOR_ROOM;
use crate::hardware::{DType, Grid, Matmul, Mcast};
use crate::ops::matmul::divisors::dividing_blocks;
use crate::ops::matmul::subblocks::subblock;
use crate::ops::matmul::{Fusion, shards};

/// ttnn's own estimate of its buffers. It sizes the output by the activations' dtype, so what it
/// picks can still overflow.
pub(super) struct BufferEstimate<'a> {
    case: &'a Matmul,
    room: u64,
    shard_width: usize,
    bias_tile: usize,
}

impl<'a> BufferEstimate<'a> {
    pub fn of(case: &'a Matmul) -> Self {
        Self {
            case,
            // ttnn chooses before the output exists.
            room: TENSOR_ROOM.saturating_sub(shards::input_bytes(case)),
            shard_width: shards::a_shard(case).map_or(0, |shard| shard.shape[1]),
            bias_tile: if Fusion::of(case).fused_bias { DType::Bf16.tile_bytes() } else { 0 },
        }
    }

    pub fn fits(&self, block: [usize; 2], depth: usize) -> bool {
        let case = self.case;
        let wide_sums = case.compute.fp32_acc || case.out_dtype == DType::Fp32;
        let partial = if wide_sums { DType::Fp32 } else { DType::Bf16 };
        let [a_tile, w_tile, partial_tile] =
            [case.a_dtype, case.w_dtype, partial].map(|format| format.tile_bytes() as f64);
        let [height, width] = block.map(|side| side as f64);
        let inputs = 2.0 * depth as f64 * (height * a_tile + width * w_tile);
        let extras = height * self.shard_width as f64 * a_tile + width * self.bias_tile as f64;
        inputs + height * width * (a_tile + partial_tile) + extras < self.room as f64
    }

    /// The largest block that fits, then the deepest of the rising `depths`. Where none fits, the
    /// block is one tile at the first of them.
    pub fn blocks(&self, grid: Grid, per_core: [usize; 2], depths: &[usize]) -> Mcast {
        let fitting = blocks_by_area(per_core).into_iter().find_map(|block| {
            Some((block, *depths.iter().rfind(|&&depth| self.fits(block, depth))?))
        });
        let (block, depth) = fitting.unwrap_or(([1, 1], depths[0]));
        Mcast {
            grid,
            in0_block_w: depth,
            per_core_m: per_core[0],
            per_core_n: per_core[1],
            out_subblock: subblock(block, self.case.compute.register_tiles()),
            out_block: Some(block),
        }
    }
}

/// One block for each area, largest first: the squarest, and between a block and its mirror image,
/// the one that ttnn meets last. It goes through heights as whole, 1, then falling.
fn blocks_by_area([height, width]: [usize; 2]) -> Vec<[usize; 2]> {
    let mut blocks = dividing_blocks([height, width]);
    blocks.sort_by_key(|&[h, w]| (Reverse(h * w), h.max(w), h == height, h == 1, h));
    blocks.dedup_by_key(|[h, w]| *h * *w);
    blocks
}
