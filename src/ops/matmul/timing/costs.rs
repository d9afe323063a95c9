//! What each part of the machine spends on one K step and on one output block.

use super::overlap;
use crate::hardware::{Card, ComputeConfig, Matmul};
use crate::ops::matmul::blocking::{Blocking, FP32_TILE_BYTES, Kernel};

/// In microseconds, for an average block of the busiest core. Pairs are activations, then weights.
pub(super) struct Costs {
    /// Output blocks for each core.
    pub blocks: f64,
    /// The share of the steps that fetch activations: `minimal` keeps a block between two uses.
    pub a_share: f64,

    /// One step: a sender reading its block and passing it on.
    pub send: [f64; 2],
    /// The part of `send` that does not depend on the block's size.
    pub wait: [f64; 2],
    /// One step: DRAM serving all senders.
    pub dram_read: f64,
    /// One step: the matrix unit, and keeping the partial sums.
    pub compute: f64,
    /// The matrix unit's part of `compute`.
    pub math: f64,

    /// One block: DRAM taking all cores' output.
    pub dram_write: f64,
    /// One block: a core sending its own.
    pub core_write: f64,
    /// One block: the last pass over its real tiles, and over its padding too.
    pub finish: f64,
    pub finish_whole_block: f64,

    /// Once: the first block of `minimal` travelling down its chain of cores.
    pub chain: f64,
}

const CYCLES_PER_PHASE: f64 = 16.0;

/// One product of two tiles on the matrix unit.
pub(super) fn math_cycles(compute: ComputeConfig) -> f64 {
    CYCLES_PER_PHASE * compute.fidelity.phases() as f64
}

pub(super) fn transfer_us(bytes: f64, gbs: f64) -> f64 {
    bytes / (gbs * 1e3)
}

/// A core's cycles for one tile of K across all of its output. Of the blocking, only `per_core`,
/// `block` and `subblock` count.
pub(in crate::ops::matmul) fn cycles_per_k_tile(
    case: &Matmul,
    blocking: &Blocking,
    card: &Card,
) -> f64 {
    let Blocking { per_core, block, subblock, .. } = *blocking;
    // Only in minimal can the last block be partial; it is computed in whole subblocks.
    let computed = [0, 1].map(|side| match per_core[side] % block[side] {
        rest if rest < subblock[side] => per_core[side],
        rest => per_core[side] - rest + rest.next_multiple_of(subblock[side]),
    });
    let [height, width] = [0, 1].map(|side| subblock[side].min(per_core[side]) as f64);
    let [a_tile, w_tile] = [case.a_dtype, case.w_dtype].map(|dtype| dtype.tile_bytes() as f64);
    // One operand stays in its register while the other streams along the subblock's longer side.
    let unpacked = if width >= height { w_tile + a_tile / width } else { a_tile + w_tile / height };
    let product = math_cycles(case.compute).max(unpacked / card.assumed.unpack_bytes_per_cycle);
    (computed[0] * computed[1]) as f64 * (product + card.timing.subblock_cycles / (height * width))
}

/// Tiles go round the DRAM banks in row order. Reading `run` tiles at places that are all
/// multiples of `strides` reaches one bank in this many.
fn bank_conflict(run: usize, strides: [usize; 2], banks: usize) -> f64 {
    let period = strides.into_iter().fold(banks, |mut a, mut b| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    });
    (period as f64 / run as f64).max(1.0)
}

impl Costs {
    pub fn of(case: &Matmul, blocking: &Blocking, card: &Card) -> Self {
        let Blocking { kernel, cores, per_core, block, subblock, .. } = *blocking;
        let (timing, minimal) = (&card.timing, kernel == Kernel::Minimal);
        let (depth, steps) = (blocking.depth as f64, blocking.steps as f64);
        let [down, across] = [0, 1].map(|side| per_core[side].div_ceil(block[side]) as f64);
        let sides = [per_core[0] as f64 / down, per_core[1] as f64 / across];
        let (blocks, tiles) = (down * across, sides[0] * sides[1]);
        let tile_bytes = [case.a_dtype, case.w_dtype].map(|dtype| dtype.tile_bytes() as f64);
        let out_tile = case.out_dtype.tile_bytes() as f64;

        // Activations are shared by the cores along N, and weights by those along M.
        let sharers = [cores[1] as f64, cores[0] as f64];
        let block_bytes = [0, 1].map(|operand| sides[operand] * depth * tile_bytes[operand]);
        let wait = sharers.map(|sharers| {
            timing.step_us + if minimal { 0.0 } else { timing.receiver_us * (sharers - 1.0) }
        });
        let pass_on = [0, 1].map(|operand| match (minimal, sharers[operand] > 1.0) {
            (true, _) => transfer_us(block_bytes[operand], timing.forward_gbs),
            (false, true) => transfer_us(block_bytes[operand], timing.multicast_gbs),
            (false, false) => 0.0,
        });
        let send = [0, 1].map(|operand| {
            wait[operand] + sides[operand] * depth * timing.tile_read_us + pass_on[operand]
        });

        let a_share = if minimal { 1.0 - (across - 1.0) / (across * steps) } else { 1.0 };
        let [a_read, w_read, written] = dram_us(case, blocking, card);
        // All senders ask at once, and a deeper step is a longer burst on the NoC.
        let burst = 1.0 + timing.burst_slowdown * depth;

        let math = depth * cycles_per_k_tile(case, blocking, card) / blocks / card.clock_mhz;
        let partials = tiles * blocking.partial_tile_bytes(case) as f64 / FP32_TILE_BYTES as f64;
        let compute = if blocking.packer_accumulates(case) {
            overlap([math, partials * timing.pack_cycles / card.clock_mhz])
        } else {
            math + partials * timing.reload_cycles / card.clock_mhz * (steps - 1.0) / steps
        };

        let flushes = if minimal { 1.0 } else { tiles / (subblock[0] * subblock[1]) as f64 };
        let finish_tile = timing.finish_cycles / card.clock_mhz;
        Self {
            blocks,
            a_share,
            send,
            wait,
            dram_read: burst * (a_read * across * a_share + w_read * down) / (blocks * steps),
            compute,
            math,
            dram_write: written / blocks,
            core_write: transfer_us(tiles * out_tile, timing.core_write_gbs)
                + flushes * timing.write_flush_us,
            finish: tiles * finish_tile,
            finish_whole_block: (block[0] * block[1]) as f64 * finish_tile,
            // The average core is halfway down it.
            chain: (sharers[0] * pass_on[0]).max(sharers[1] * pass_on[1]) / 2.0,
        }
    }
}

/// DRAM's time for one pass over the activations, the weights and the output.
fn dram_us(case: &Matmul, blocking: &Blocking, card: &Card) -> [f64; 3] {
    let timing = &card.timing;
    let [mt, kt, nt] = case.tiles();
    let core_stride = if blocking.cores[1] > 1 { blocking.per_core[1] } else { 0 };
    let width = blocking.block[1].min(blocking.per_core[1]);
    let along_k =
        bank_conflict(blocking.depth, [kt, 0], card.dram_banks).powf(timing.k_conflict_exponent);
    let along_n =
        bank_conflict(width, [nt, core_stride], card.dram_banks).powf(timing.n_conflict_exponent);
    let (a_gbs, w_gbs) = if blocking.kernel == Kernel::Minimal && case.m > case.n {
        (timing.dram_read_gbs, timing.dram_read_other_gbs)
    } else {
        (timing.dram_read_other_gbs, timing.dram_read_gbs)
    };
    let out_gbs = match blocking.kernel {
        Kernel::McastIn0 | Kernel::McastIn1 => timing.dram_write_1d_gbs,
        _ => timing.dram_write_gbs,
    };
    [
        along_k * transfer_us((mt * kt * case.a_dtype.tile_bytes()) as f64, a_gbs),
        along_n * transfer_us((kt * nt * case.w_dtype.tile_bytes()) as f64, w_gbs),
        along_n * transfer_us((mt * nt * case.out_dtype.tile_bytes()) as f64, out_gbs),
    ]
}
