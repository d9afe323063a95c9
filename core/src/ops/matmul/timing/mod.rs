//! The timing model: device time per call, as a replayed trace gives it.

mod compute;
mod costs;
mod floor;
mod memory;
mod stages;
mod streams;

pub(super) use compute::cycles_per_k_tile;
pub use compute::math_cycles;
pub(super) use floor::Floor;
pub use memory::bank_share;
pub use stages::overlap;
pub(super) use streams::separate_us;

use super::{Blocking, Fusion, Kernel};
use crate::hardware::{Card, Matmul};
use crate::named_enum;
use costs::Costs;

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

/// The blocking must break none of ttnn's rules, memory aside.
pub(super) fn predict_us(case: &Matmul, blocking: &Blocking, card: &Card) -> f64 {
    kernel_us(case, blocking, card) + separate_us(case, card)
}

/// The time of the matmul's own program.
pub(super) fn kernel_us(case: &Matmul, blocking: &Blocking, card: &Card) -> f64 {
    let blocking = &as_timed(blocking);
    let (costs, extra) = (Costs::of(case, blocking, card), &card.extra_timing);
    let (steps, minimal) = (blocking.steps as f64, blocking.kernel == Kernel::Minimal);
    let [send_a, send_w] = costs.send;
    // Inputs are double-buffered, so all but the first fetch and the last product overlap.
    let first_fetch = match blocking.kernel {
        Kernel::MultiCore => overlap([send_a + send_w, costs.dram_read, costs.l1_read]),
        _ => overlap([send_a, send_w, costs.dram_read, costs.l1_read]),
    };
    let middle = (steps - 1.0) * overlap([first_fetch, costs.compute]);
    let tail = overlap([costs.finish, costs.all_write, costs.core_write]);
    // Without a pass of its own for the bias, each subblock leaves as soon as it is complete.
    let last = match minimal || Fusion::of(case).fused_bias {
        true => costs.compute + tail,
        false => overlap([costs.compute, extra.write_delay_share * costs.compute + tail]),
    };

    let [dram_write, l1_write] = writes(case, &costs);
    let memory = overlap([steps * costs.dram_read + dram_write, steps * costs.l1_read + l1_write]);
    let all_a = steps * send_a * costs.a_share;
    let (start, further_block) = if minimal {
        // Each block but the last is written during the next, by the smaller operand's reader.
        let [write_a, write_w] = match case.batch * case.m > case.n {
            true => [0.0, costs.core_write],
            false => [costs.core_write, 0.0],
        };
        let compute = steps * costs.compute + costs.finish_whole_block;
        let stages = overlap([all_a + write_a, steps * send_w + write_w, memory, compute]);
        (costs.chain, stages + extra.unhidden_write_share * costs.all_write / steps)
    } else {
        // The weights' reader also writes the output, so only the activations can be read ahead.
        (0.0, overlap([send_w + middle + last, all_a, memory]))
    };
    let all_blocks = start + first_fetch + middle + last + (costs.blocks - 1.0) * further_block;
    let math = costs.blocks * steps * costs.math;
    let throttling = math * extra.sustained_slowdown * math / (math + extra.sustained_us);
    card.timing.launch_us + all_blocks + throttling
}

/// `multi_core` sums all of K in its registers, but fetches it tile by tile.
fn as_timed(blocking: &Blocking) -> Blocking {
    match blocking.kernel {
        Kernel::MultiCore => Blocking { depth: 1, steps: blocking.depth, ..*blocking },
        _ => *blocking,
    }
}

/// The time of one block's writes in DRAM, and in L1.
fn writes(case: &Matmul, costs: &Costs) -> [f64; 2] {
    if case.memory.out.is_in_l1() { [0.0, costs.all_write] } else { [costs.all_write, 0.0] }
}

pub(super) fn bound(case: &Matmul, blocking: &Blocking, card: &Card) -> Bound {
    let blocking = &as_timed(blocking);
    let costs = Costs::of(case, blocking, card);
    let steps = blocking.steps as f64;
    let fixed_or = |bound, time: f64, fixed: f64| {
        (steps * time, if 2.0 * fixed > time { Bound::Step } else { bound })
    };
    let weights = if blocking.kernel == Kernel::DramSharded { Bound::Dram } else { Bound::Noc };
    let [dram_write, l1_write] = writes(case, &costs);
    let stages = [
        fixed_or(Bound::Math, costs.compute + costs.activation / steps, costs.compute - costs.math),
        fixed_or(Bound::Noc, costs.send[0], costs.wait[0]),
        fixed_or(weights, costs.send[1], costs.wait[1]),
        (steps * costs.dram_read + dram_write, Bound::Dram),
        (steps * costs.l1_read + l1_write, Bound::Noc),
        (costs.core_write, Bound::Noc),
    ];
    stages.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Bound::Math, |(_, bound)| bound)
}
