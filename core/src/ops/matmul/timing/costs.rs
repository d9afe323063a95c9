//! What each part of the machine spends on one K step and on one output block.

use super::compute::{activation_cycles, cycles_per_k_tile};
use super::memory::{TileSource, pass_us, slowdowns};
use super::stages::{overlap, transfer_us};
use crate::hardware::{Card, DType, Matmul};
use crate::ops::matmul::{Blocking, Fusion, Kernel};

/// Times are in microseconds, for an average block of the busiest core. Pairs are activations,
/// then weights.
pub(super) struct Costs {
    /// The busiest core computes this many blocks in all.
    pub blocks: f64,
    /// The share of the steps that fetch activations. `minimal` keeps a block between two uses,
    /// and activations that a batch shares are kept whole.
    pub a_share: f64,

    /// In one step, a sender reads its block and passes it on.
    pub send: [f64; 2],
    /// This part of `send` does not depend on the block's size.
    pub wait: [f64; 2],
    /// In one step, DRAM serves all senders.
    pub dram_read: f64,
    /// In one step, the cores' L1 serves all senders.
    pub l1_read: f64,
    /// In one step, the matrix unit works and the partial sums are kept.
    pub compute: f64,
    /// This part of `compute` is the matrix unit's.
    pub math: f64,

    /// For one block, DRAM or L1 takes all cores' output.
    pub all_write: f64,
    /// For one block, a core sends its own output.
    pub core_write: f64,
    /// For one block, a last pass goes over its real tiles, or over its padding too.
    pub finish: f64,
    pub finish_whole_block: f64,
    /// For one block, the fused activation runs.
    pub activation: f64,

    /// The first block of `minimal` travels down its chain of cores.
    pub chain: f64,
}

/// How one operand's block reaches its cores in one step.
struct Delivery {
    wait: f64,
    read: f64,
    pass_on: f64,
}

impl Delivery {
    fn of(
        kernel: Kernel,
        source: TileSource,
        tiles: f64,
        format: DType,
        sharers: f64,
        card: &Card,
    ) -> Self {
        let (timing, extra) = (&card.timing, &card.extra_timing);
        let bytes = tiles * format.tile_bytes() as f64;
        let on_link = transfer_us(bytes, timing.multicast_gbs);
        let (receivers, pass_on) = match kernel {
            Kernel::Minimal => (0.0, transfer_us(bytes, timing.forward_gbs)),
            _ => (sharers - 1.0, if sharers > 1.0 { on_link } else { 0.0 }),
        };
        let by_tile = on_link.max(tiles * timing.tile_read_us);
        let (wait, read) = match source {
            // This kernel asks for the next block before the last one has come.
            TileSource::Dram if kernel == Kernel::DramSharded => {
                (0.0, transfer_us(bytes, extra.bank_read_gbs))
            }
            TileSource::Dram => (timing.step_us, by_tile),
            TileSource::OtherCores => (extra.l1_step_us, by_tile),
            TileSource::OwnShard => (if sharers > 1.0 { extra.shard_step_us } else { 0.0 }, 0.0),
        };
        Self { wait: wait + timing.receiver_us * receivers, read, pass_on }
    }
}

impl Costs {
    pub fn of(case: &Matmul, blocking: &Blocking, card: &Card) -> Self {
        let Blocking { kernel, cores, per_core, block, subblock, .. } = *blocking;
        let (timing, extra, minimal) =
            (&card.timing, &card.extra_timing, kernel == Kernel::Minimal);
        let [depth, steps, passes] =
            [blocking.depth, blocking.steps, blocking.passes].map(|count| count as f64);
        let [down, across] = [0, 1].map(|side| per_core[side].div_ceil(block[side]) as f64);
        let sides = [per_core[0] as f64 / down, per_core[1] as f64 / across];
        let (blocks, tiles) = (passes * down * across, sides[0] * sides[1]);
        let (sources, fusion) = (TileSource::of(case, kernel), Fusion::of(case));

        // Activations are shared by the cores along N, and weights by those along M.
        let alone = matches!(kernel, Kernel::Reuse | Kernel::MultiCore);
        let sharers = if alone { [1.0; 2] } else { [cores[1] as f64, cores[0] as f64] };
        let deliveries = [0, 1].map(|operand| {
            // The workers of a bank wait for one another's weights.
            let side = sides[operand] * [1, blocking.bank_workers][operand] as f64;
            let (tiles, format) = (side * depth, [case.a_dtype, case.w_dtype][operand]);
            Delivery::of(kernel, sources[operand], tiles, format, sharers[operand], card)
        });

        let [mt, _, nt] = case.tiles().map(|tiles| tiles as f64);
        let a_share = if minimal {
            1.0 - (across - 1.0) / (across * steps)
        } else {
            case.a_batch() as f64 / case.batch as f64
        };
        let readings = match kernel {
            _ if alone => [nt / sides[1], case.batch as f64 * mt / sides[0]],
            Kernel::DramSharded => [0.0; 2],
            _ if case.a_batch() < case.batch => [1.0, passes * down],
            _ => [across * a_share, passes * down],
        };
        let pass = pass_us(case, kernel, slowdowns(case, blocking, card), card);
        let all_read = [0, 1].map(|operand| pass[operand] * readings[operand] / (blocks * steps));
        let send = [0, 1].map(|operand| {
            let Delivery { wait, read, pass_on } = deliveries[operand];
            // The senders of a multicast keep in step, so all of them ask memory at once.
            let queue = if minimal { 0.0 } else { extra.queue_share * all_read[operand] };
            wait + overlap([read, queue]) + pass_on
        });
        let read_from = |source| {
            let operands = (0..2).filter(|&operand| sources[operand] == source);
            operands.map(|operand| all_read[operand]).sum()
        };

        let us = |cycles: f64| cycles / card.clock_mhz;
        let subblocks = tiles / (subblock[0] * subblock[1]) as f64;
        let math = us(depth * cycles_per_k_tile(case, blocking, card) / (down * across)
            + subblocks * extra.subblock_step_cycles
            + extra.step_cycles);
        let partials =
            tiles * blocking.partial_tile_bytes(case) as f64 / DType::Fp32.tile_bytes() as f64;
        let compute = if blocking.packer_accumulates(case) {
            overlap([math, us(partials * timing.pack_cycles)])
        } else {
            math + us(partials * timing.reload_cycles) * (steps - 1.0) / steps
        };

        let flushes = if minimal { 1.0 } else { subblocks };
        let sending =
            transfer_us(tiles * case.out_dtype.tile_bytes() as f64, timing.core_write_gbs);
        let core_write = match sources[2] {
            TileSource::Dram => sending + flushes * timing.write_flush_us,
            TileSource::OtherCores => sending + flushes * extra.l1_flush_us,
            TileSource::OwnShard => 0.0,
        };
        let finish_tile = if minimal || fusion.fused_bias { us(timing.finish_cycles) } else { 0.0 };
        let activation_tile = (fusion.fused_activation).map_or(0.0, |activation| {
            us(activation_cycles(activation, case.compute.fp32_acc, card))
        });
        Self {
            blocks,
            a_share,
            send,
            wait: deliveries.each_ref().map(|part| part.wait),
            dram_read: read_from(TileSource::Dram),
            l1_read: read_from(TileSource::OtherCores),
            compute,
            math,
            all_write: pass[2] / blocks,
            core_write,
            finish: tiles * (finish_tile + activation_tile),
            finish_whole_block: (block[0] * block[1]) as f64 * (finish_tile + activation_tile),
            activation: tiles * activation_tile,
            // The average core is halfway down it.
            chain: (sharers[0] * deliveries[0].pass_on).max(sharers[1] * deliveries[1].pass_on)
                / 2.0,
        }
    }
}
