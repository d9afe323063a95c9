//! The timing model: device time per call, as a replayed trace gives it.

mod costs;
mod other_ops;

pub(super) use costs::cycles_per_k_tile;
pub use other_ops::{predict_sdpa_us, predict_stream_us};

use super::blocking::{Blocking, Kernel, bias_is_fused};
use crate::hardware::{Card, Matmul};
use crate::named_enum;
use costs::{Costs, math_cycles};

named_enum! {
    /// What takes the largest part of a case's time.
    pub enum Bound as "bound" {
        Math = "math",
        Dram = "dram",
        Noc = "noc",
        /// What each K step costs whatever its depth.
        Step = "step",
    }
}

/// The time of stages that run side by side: the longest, and a little more where they are close.
fn overlap<const STAGES: usize>(times: [f64; STAGES]) -> f64 {
    let longest = times.into_iter().fold(f64::MIN_POSITIVE, f64::max);
    let sum: f64 = times.into_iter().map(|time| (time / longest).powi(16)).sum();
    longest * sum.sqrt().sqrt().sqrt().sqrt()
}

/// The blocking must break none of ttnn's rules, memory aside.
pub(super) fn predict_us(case: &Matmul, blocking: &Blocking, card: &Card) -> f64 {
    let costs = Costs::of(case, blocking, card);
    let steps = blocking.steps as f64;
    let [send_a, send_w] = costs.send;
    // Inputs are double-buffered, so all but the first fetch and the last product overlap.
    let first_fetch = overlap([send_a, send_w, costs.dram_read]);
    let middle = (steps - 1.0) * overlap([first_fetch, costs.compute]);
    let has_last_pass = blocking.kernel == Kernel::Minimal || bias_is_fused(case);
    let finish = if has_last_pass { costs.finish } else { 0.0 };
    let tail = overlap([finish, costs.dram_write, costs.core_write]);
    let lone_block = first_fetch + middle + costs.compute + tail;

    let all_blocks = if blocking.kernel == Kernel::Minimal {
        // Each block but the last is written during the next, by the smaller operand's reader.
        let [write_a, write_w] =
            if case.m > case.n { [0.0, costs.core_write] } else { [costs.core_write, 0.0] };
        let further_block = overlap([
            steps * send_a * costs.a_share + write_a,
            steps * send_w + write_w,
            steps * costs.dram_read + costs.dram_write,
            steps * costs.compute + costs.finish_whole_block,
        ]);
        costs.chain + lone_block + (costs.blocks - 1.0) * further_block
    } else {
        // The weights' reader also writes the output, so one block waits for the one before.
        costs.blocks * lone_block
    };
    card.timing.launch_us + case.batch as f64 * all_blocks + separate_bias_us(case, card)
}

fn separate_bias_us(case: &Matmul, card: &Card) -> f64 {
    if !case.bias || bias_is_fused(case) {
        return 0.0;
    }
    let [mt, _, nt] = case.tiles();
    let bytes = case.batch as f64 * (mt * nt * case.out_dtype.tile_bytes()) as f64;
    predict_stream_us(bytes, bytes, card)
}

/// A time that no blocking of `per_core` can beat, which lets the search skip them all.
pub(super) fn floor_us(case: &Matmul, per_core: [usize; 2], card: &Card) -> f64 {
    let [height, width] = per_core.map(|tiles| tiles as f64);
    let math = height * width * math_cycles(case.compute) / card.clock_mhz;
    let read = height.max(width) * card.timing.tile_read_us;
    card.timing.launch_us + (case.batch * case.tiles()[1]) as f64 * math.max(read)
}

pub(super) fn bound(case: &Matmul, blocking: &Blocking, card: &Card) -> Bound {
    let costs = Costs::of(case, blocking, card);
    let steps = blocking.steps as f64;
    let fixed_or = |bound, time: f64, fixed: f64| {
        (steps * time, if 2.0 * fixed > time { Bound::Step } else { bound })
    };
    let stages = [
        fixed_or(Bound::Math, costs.compute, costs.compute - costs.math),
        fixed_or(Bound::Noc, costs.send[0], costs.wait[0]),
        fixed_or(Bound::Noc, costs.send[1], costs.wait[1]),
        (steps * costs.dram_read + costs.dram_write, Bound::Dram),
        (costs.core_write, Bound::Noc),
    ];
    stages.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Bound::Math, |(_, bound)| bound)
}
