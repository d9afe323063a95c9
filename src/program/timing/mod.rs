//! The timing model: device time per call, as a replayed trace gives it.

use super::blocking::Blocking;
use crate::hardware::{Card, DType, Grid, MatmulCase, SdpaConfig, tiles};
use crate::named_enum;

named_enum! {
    /// What takes the largest part of a case's time.
    pub enum Bound as "bound" {
        Math = "math",
        Dram = "dram",
        Noc = "noc",
        Step = "step",
    }
}

pub(super) struct Estimate {
    pub us: f64,
    pub bound: Bound,
}

pub(super) fn estimate(case: &MatmulCase, blocking: &Blocking, card: &Card) -> Estimate {
    let [height, width] = [0, 1].map(|side| blocking.block[side].min(blocking.per_core[side]));
    let blocks = blocking.per_core[0].div_ceil(height) * blocking.per_core[1].div_ceil(width);
    let products = (height * width * blocking.depth) as f64;
    let math = products * 16.0 * case.compute.fidelity.phases() as f64 / card.clock_mhz;
    let a_bytes = (height * blocking.depth * case.a_dtype.tile_bytes()) as f64;
    let w_bytes = (width * blocking.depth * case.w_dtype.tile_bytes()) as f64;
    let noc = 0.6 + a_bytes.max(w_bytes) / 31e3;
    let dram = (a_bytes * blocking.cores[0] as f64 + w_bytes * blocking.cores[1] as f64) / 410e3;
    let [mt, _, nt] = case.tiles();
    let write = (mt * nt * case.out_dtype.tile_bytes()) as f64 / 275e3;
    let step = math.max(noc).max(dram);
    let bound = if step == math {
        Bound::Math
    } else if step == noc {
        Bound::Noc
    } else {
        Bound::Dram
    };
    Estimate {
        us: 2.0 + case.batch as f64 * ((blocks * blocking.steps) as f64 * step + write),
        bound,
    }
}

/// An elementwise or data-movement operation, which DRAM bounds.
pub fn predict_stream_us(bytes_read: f64, bytes_written: f64, _card: &Card) -> f64 {
    2.0 + bytes_read / 410e3 + bytes_written / 275e3
}

/// Non-causal attention, with `heads` counted over the whole batch.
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
    let chunks = heads * q_rows.div_ceil(config.q_chunk.max(1));
    let kv_tiles = 2 * tiles(k_rows) * tiles(head_dim);
    let products = chunks.div_ceil(grid[0] * grid[1]) * tiles(config.q_chunk) * kv_tiles;
    let math = (products * 16 * config.compute.fidelity.phases()) as f64 / card.clock_mhz;
    math + predict_stream_us((chunks * kv_tiles * kv_dtype.tile_bytes()) as f64, 0.0, card)
}
