//! The config that ttnn 0.81.1 chooses when it is given none, for operands interleaved in DRAM.

use std::cmp::Reverse;

use super::blocking::{
    BF16_TILE_BYTES, FP32_TILE_BYTES, bias_is_fused, destination_tiles, divisors,
};
use super::l1::{L1_BYTES, RESERVED_BYTES};
use crate::hardware::{Matmul, MatmulConfig, Mcast};

/// An output whose sides differ by more than this factor goes to the 1D kernel.
const NARROW_RATIO: usize = 8;

/// The case's config, with `auto` made explicit.
pub(crate) fn resolve(case: &Matmul) -> MatmulConfig {
    if case.config != MatmulConfig::Auto {
        return case.config;
    }
    let [mt, kt, nt] = case.tiles();
    let [columns, rows] = case.device_grid;
    let (short, long) = (mt.min(nt), mt.max(nt));
    if short == 1 || long / short > NARROW_RATIO {
        let (mcast_in0, cores) = (nt > mt, columns * rows);
        let per_core = if mcast_in0 { [mt, nt.div_ceil(cores)] } else { [mt.div_ceil(cores), nt] };
        let depth = if kt % 2 == 0 { 2 } else { 1 };
        return MatmulConfig::Mcast1d { blocks: fit(case, per_core, &[depth]), mcast_in0 };
    }
    let depths = divisors(if kt % columns == 0 { kt / columns } else { 1 });
    let blocks = fit(case, [mt.div_ceil(rows), nt.div_ceil(columns)], &depths);
    MatmulConfig::Mcast2d { blocks, transpose_mcast: false }
}

/// The largest block that ttnn expects to fit L1, then the deepest of the rising `depths`.
fn fit(case: &Matmul, per_core: [usize; 2], depths: &[usize]) -> Mcast {
    let room = L1_BYTES - RESERVED_BYTES;
    let fitting = blocks_by_area(per_core).into_iter().find_map(|block| {
        let depth = depths.iter().rfind(|&&depth| estimated_bytes(case, block, depth) < room)?;
        Some((block, *depth))
    });
    let (block, depth) = fitting.unwrap_or(([1, 1], 1));
    Mcast {
        grid: case.device_grid,
        in0_block_w: depth,
        per_core_m: per_core[0],
        per_core_n: per_core[1],
        out_subblock: subblock(block, destination_tiles(case.compute)),
        out_block: Some(block),
    }
}

/// One block for each area, largest first: the squarest, and between a block and its mirror image,
/// the one that ttnn meets last. It goes through heights as whole, 1, then falling.
fn blocks_by_area([height, width]: [usize; 2]) -> Vec<[usize; 2]> {
    let widths = divisors(width);
    let mut blocks: Vec<[usize; 2]> =
        divisors(height).into_iter().flat_map(|h| widths.iter().map(move |&w| [h, w])).collect();
    blocks.sort_by_key(|&[h, w]| (Reverse(h * w), h.max(w), h == height, h == 1, h));
    blocks.dedup_by_key(|[h, w]| *h * *w);
    blocks
}

/// ttnn's own estimate. It sizes the output by the activations' dtype, so what it picks can still
/// overflow.
fn estimated_bytes(case: &Matmul, [height, width]: [usize; 2], depth: usize) -> u64 {
    let (a_tile, w_tile) = (case.a_dtype.tile_bytes(), case.w_dtype.tile_bytes());
    let partial_tile = if case.compute.fp32_acc { FP32_TILE_BYTES } else { BF16_TILE_BYTES };
    let inputs = 2 * depth * (height * a_tile + width * w_tile);
    let bias = if bias_is_fused(case) { width * BF16_TILE_BYTES } else { 0 };
    (inputs + height * width * (a_tile + partial_tile) + bias) as u64
}

/// The largest subblock that divides `block`; between equals the squarest, then the taller.
pub(super) fn subblock([height, width]: [usize; 2], max_tiles: usize) -> [usize; 2] {
    (1..=max_tiles)
        .flat_map(|h| (1..=max_tiles / h).map(move |w| [h, w]))
        .filter(|[h, w]| height % h == 0 && width % w == 0)
        .max_by_key(|&[h, w]| (h * w, h.min(w), h))
        .unwrap_or([1, 1])
}
