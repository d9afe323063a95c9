//! Rough times for the operations around a matmul. They borrow the matmul's constants and were
//! never compared with a measurement.

use super::costs::{math_cycles, transfer_us};
use super::overlap;
use crate::hardware::{Card, DType, Grid, SdpaConfig, tiles};

/// An elementwise or data-movement operation, which DRAM bounds.
pub fn predict_stream_us(bytes_read: f64, bytes_written: f64, card: &Card) -> f64 {
    let timing = &card.timing;
    timing.launch_us
        + timing.step_us
        + transfer_us(bytes_read, timing.dram_read_gbs)
        + transfer_us(bytes_written, timing.dram_write_gbs)
}

/// Non-causal attention, with `heads` counted over the whole batch. Query chunks are dealt out to
/// the cores, and each walks through all key chunks.
#[allow(clippy::too_many_arguments)]
pub fn predict_sdpa_us(
    heads: usize,
    q_rows: usize,
    k_rows: usize,
    head_dim: usize,
    kv_dtype: DType,
    config: &SdpaConfig,
    grid: Grid,
    card: &Card,
) -> f64 {
    let timing = &card.timing;
    let [q_tiles, k_tiles, depth] =
        [config.q_chunk, config.k_chunk, head_dim].map(|rows| tiles(rows) as f64);
    let chunks = heads as f64 * q_rows.div_ceil(config.q_chunk.max(1)) as f64;
    let rounds = (chunks / (grid[0] * grid[1]).max(1) as f64).ceil().max(1.0);
    let steps = k_rows.div_ceil(config.k_chunk.max(1)).max(1) as f64;

    let per_score = 2.0 * depth * math_cycles(config.compute) + card.assumed.softmax_tile_cycles;
    // Each step also rescales the running sum and output, which costs an exponential for each row.
    let rescale = card.assumed.softmax_tile_cycles + depth * timing.reload_cycles;
    let compute = q_tiles * (k_tiles * per_score + rescale) / card.clock_mhz;

    let kv_tiles = 2.0 * k_tiles * depth;
    let kv_bytes = chunks / rounds * kv_tiles * kv_dtype.tile_bytes() as f64;
    let core_read = 2.0 * timing.step_us + kv_tiles * timing.tile_read_us;
    let fetch = overlap([core_read, transfer_us(kv_bytes, timing.dram_read_gbs)]);

    let q_bytes = heads as f64 * tiles(q_rows) as f64 * depth * DType::Bf16.tile_bytes() as f64;
    let walk = fetch + (rounds * steps - 1.0) * overlap([fetch, compute]) + compute;
    predict_stream_us(q_bytes, q_bytes, card) + walk
}
