//! A bias or an activation that ttnn runs after a matmul. They borrow the matmul's constants.

use super::compute::activation_cycles;
use super::memory::bank_share;
use super::stages::{overlap, transfer_us};
use crate::hardware::{Card, DType, Grid, Matmul, Spec};
use crate::ops::matmul::{Fusion, out_spec};

/// The time of going once over `out`, with `tile_cycles` of work on each tile.
fn stream_us(out: &Spec, tile_cycles: f64, grid: Grid, banks: usize, card: &Card) -> f64 {
    let (timing, extra, banks) = (&card.timing, &card.extra_timing, bank_share(banks));
    let is_in_l1 = out.memory.placement.is_in_l1();
    let moving = |dram_gbs: f64| {
        transfer_us(out.bytes(), if is_in_l1 { extra.l1_write_gbs } else { dram_gbs * banks })
    };
    // The cores that hold shards do the work, and otherwise all share it.
    let (core_tiles, traffic) = match out.memory.shard.filter(|_| is_in_l1) {
        Some(shard) => (shard.shape[0] as f64 * shard.shape[1] as f64, 0.0),
        None => (
            out.tiles().div_ceil(grid[0] * grid[1]) as f64,
            moving(timing.dram_read_gbs) + moving(timing.dram_write_gbs),
        ),
    };
    let per_tile = timing.tile_read_us.max(tile_cycles / card.clock_mhz);
    timing.launch_us + timing.step_us + overlap([traffic, core_tiles * per_tile])
}

/// The time of the bias and the activation that ttnn runs after the matmul.
pub fn separate_us(case: &Matmul, card: &Card) -> f64 {
    let fusion = Fusion::of(case);
    let in_fp32 = case.out_dtype == DType::Fp32;
    let bias = fusion.separate_bias.then_some(card.timing.finish_cycles);
    let activation = fusion.separate_activation.map(|kind| activation_cycles(kind, in_fp32, card));
    let each = [bias, activation].into_iter().flatten().map(|tile_cycles| {
        stream_us(&out_spec(case), tile_cycles, case.device_grid, case.banks(), card)
    });
    each.sum()
}
