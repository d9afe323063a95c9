//! The operations around a matmul that go once over a tensor: a separate bias or activation, and a
//! move to another placement. They borrow the matmul's constants.

use super::compute::activation_cycles;
use super::memory::bank_share;
use super::stages::{overlap, transfer_us};
use crate::hardware::{Card, DType, Grid, Matmul, Memory, Spec};
use crate::ops::matmul::{Fusion, out_spec};

/// The time of reading `from` and writing `to`, with `tile_cycles` of work on each tile.
fn stream_us(
    from: &Spec,
    to: &Spec,
    tile_cycles: f64,
    grid: Grid,
    banks: usize,
    card: &Card,
) -> f64 {
    let (timing, extra, banks) = (&card.timing, &card.extra_timing, bank_share(banks));
    // The cores that hold shards do the work, and otherwise all share it.
    let shard_tiles = |spec: &Spec| {
        let shard = spec.memory.shard.filter(|_| spec.memory.placement.is_in_l1());
        shard.map(|shard| shard.shape[0] as f64 * shard.shape[1] as f64)
    };
    let even_share = from.tiles().div_ceil(grid[0] * grid[1]) as f64;
    let core_tiles = shard_tiles(to).or(shard_tiles(from)).unwrap_or(even_share);
    let moving = |spec: &Spec, dram_gbs: f64| match spec.memory.placement.is_in_l1() {
        true => transfer_us(spec.bytes(), extra.l1_write_gbs),
        false => transfer_us(spec.bytes(), dram_gbs * banks),
    };
    let read = moving(from, timing.dram_read_gbs);
    let write = moving(to, timing.dram_write_gbs);
    let traffic = match (shard_tiles(from), shard_tiles(to)) {
        (Some(_), Some(_)) if from.memory == to.memory => 0.0,
        (Some(_), _) => write,
        (None, Some(_)) => read,
        (None, None) => read + write,
    };
    let per_tile = timing.tile_read_us.max(tile_cycles / card.clock_mhz);
    timing.launch_us + timing.step_us + overlap([traffic, core_tiles * per_tile])
}

/// The time of `ttnn.to_memory_config`. It is 0 where the tensor already lies as `to` says.
pub fn conversion_us(from: &Spec, to: Memory, grid: Grid, card: &Card) -> f64 {
    if from.memory == to {
        return 0.0;
    }
    stream_us(from, &from.clone().placed(to), 0.0, grid, card.dram_banks, card)
}

/// The time of the bias and the activation that ttnn runs after the matmul.
pub fn separate_us(case: &Matmul, card: &Card) -> f64 {
    let fusion = Fusion::of(case);
    let in_fp32 = case.out_dtype == DType::Fp32;
    let bias = fusion.separate_bias.then_some(card.timing.finish_cycles);
    let activation = fusion.separate_activation.map(|kind| activation_cycles(kind, in_fp32, card));
    let each = [bias, activation].into_iter().flatten().map(|tile_cycles| {
        let out = out_spec(case);
        stream_us(&out, &out, tile_cycles, case.device_grid, case.banks(), card)
    });
    each.sum()
}
