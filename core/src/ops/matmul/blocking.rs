//! One description of every family's blocking.

use super::auto::one_dimensional;
use super::subblocks::subblock;
use super::{resolve, shards};
use crate::hardware::{DType, Matmul, MatmulConfig, Mcast, Placements};
use crate::named_enum;

named_enum! {
    /// How operands reach the cores.
    pub enum Kernel as "kernel" {
        Mcast2d = "mcast2d",
        Mcast2dTransposed = "mcast2d_transposed",
        /// One core multicasts the activations; every core reads its own weights.
        McastIn0 = "mcast1d_in0",
        /// One core multicasts the weights; every core reads its own activations.
        McastIn1 = "mcast1d_in1",
        /// Each core passes a block on to its neighbour.
        Minimal = "minimal",
        /// The activations' shards are multicast to one core beside each DRAM bank.
        DramSharded = "dram_sharded",
        /// Every core reads both of its operands.
        Reuse = "reuse",
        /// Every core computes one output tile at a time, over all of K. `auto` falls back on this
        /// kernel, which no config names.
        MultiCore = "multi_core",
    }
}

impl Kernel {
    pub fn is_2d(self) -> bool {
        matches!(self, Self::Mcast2d | Self::Mcast2dTransposed)
    }
}

/// Sizes are in tiles; pairs are along M, then N.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocking {
    pub kernel: Kernel,
    pub cores: [usize; 2],
    pub per_core: [usize; 2],
    /// The part of the output that a core holds at once.
    pub block: [usize; 2],
    /// The part of it that the destination registers hold at once.
    pub subblock: [usize; 2],
    /// The depth of one step along K.
    pub depth: usize,
    /// Each block takes this many steps along K.
    pub steps: usize,
    /// The busiest core computes this many parts of the size `per_core`, as in a batch.
    pub passes: usize,
    /// This many cores of `dram_sharded` read each DRAM bank. It is 1 for other kernels.
    pub bank_workers: usize,
}

impl Blocking {
    pub fn of(case: &Matmul) -> Self {
        let [mt, kt, nt] = case.tiles();
        let config = resolve(case);
        let passes = if config.fuses_batch(case.w_batch()) { 1 } else { case.batch };
        let rows = mt * case.batch / passes;
        let mcast = |kernel, blocks: Mcast| Self {
            kernel,
            cores: [rows.div_ceil(blocks.per_core_m), nt.div_ceil(blocks.per_core_n)],
            per_core: [blocks.per_core_m, blocks.per_core_n],
            block: blocks.out_block(),
            subblock: blocks.out_subblock,
            depth: blocks.in0_block_w,
            steps: kt.div_ceil(blocks.in0_block_w),
            passes,
            bank_workers: 1,
        };
        match config {
            MatmulConfig::Mcast2d { blocks, transpose_mcast, .. } => mcast(
                if transpose_mcast { Kernel::Mcast2dTransposed } else { Kernel::Mcast2d },
                blocks,
            ),
            MatmulConfig::Mcast1d { blocks, mcast_in0, .. } => {
                mcast(if mcast_in0 { Kernel::McastIn0 } else { Kernel::McastIn1 }, blocks)
            }
            MatmulConfig::Minimal(minimal) => {
                let cores = Self::minimal_axes(case, minimal.grid.unwrap_or(case.device_grid));
                Self {
                    kernel: Kernel::Minimal,
                    cores,
                    per_core: [rows.div_ceil(cores[0]), nt.div_ceil(cores[1])],
                    block: [minimal.m_block, minimal.n_block],
                    subblock: minimal.subblock,
                    depth: minimal.k_block,
                    steps: kt.div_ceil(minimal.k_block),
                    passes,
                    bank_workers: 1,
                }
            }
            MatmulConfig::DramSharded { in0_block_w, workers, .. } => {
                Self::dram_sharded(case, in0_block_w, workers)
            }
            MatmulConfig::Reuse(blocks) => {
                let grid = case.a_shard.or(case.w_shard).map_or(blocks.grid, |shard| shard.grid);
                let whole = mcast(Kernel::Reuse, blocks);
                let block = [blocks.per_core_m.min(mt), blocks.per_core_n];
                Self { block, ..whole }.dealt_out(whole.cores[0], grid[0] * grid[1])
            }
            MatmulConfig::Auto | MatmulConfig::AutoOnGrid(_) => {
                let [columns, lines] = case.device_grid;
                Self { depth: kt, ..Self::unblocked(Kernel::MultiCore, [1, 1], [1, 1], passes) }
                    .dealt_out(rows.saturating_mul(nt), columns * lines)
            }
        }
    }

    /// A layout whose cores work one tile at a time.
    pub(super) fn unblocked(
        kernel: Kernel,
        cores: [usize; 2],
        per_core: [usize; 2],
        passes: usize,
    ) -> Self {
        let (block, subblock) = ([1, 1], [1, 1]);
        Self {
            kernel,
            cores,
            per_core,
            block,
            subblock,
            depth: 1,
            steps: 1,
            passes,
            bank_workers: 1,
        }
    }

    /// The blocking with `parts` of the size `per_core` dealt out to `cores`.
    pub(super) fn dealt_out(self, parts: usize, cores: usize) -> Self {
        Self { cores: [parts.min(cores), 1], passes: parts.div_ceil(cores), ..self }
    }

    /// ttnn picks this kernel's subblock itself, and pads the block where that saves subblocks.
    pub(super) fn dram_sharded(case: &Matmul, depth: usize, bank_workers: usize) -> Self {
        let [_, kt, nt] = case.tiles();
        let bank_width = shards::w_shard(case).map_or(nt, |shard| shard.shape[1]);
        let readers = nt.div_ceil(bank_width).min(case.banks()) * bank_workers;
        let (width, room) = (nt.div_ceil(readers), case.compute.register_tiles());
        let [_, exact] = subblock([1, width], room);
        let sub_width = (exact..=room).min_by_key(|&side| width.div_ceil(side)).unwrap_or(exact);
        Self {
            kernel: Kernel::DramSharded,
            cores: [1, readers],
            per_core: [1, width],
            block: [1, width.next_multiple_of(sub_width)],
            subblock: [1, sub_width],
            depth,
            steps: kt.div_ceil(depth),
            passes: 1,
            bank_workers,
        }
    }

    /// Turns a grid into `minimal`'s cores along M and N, or back: the longer side of the output
    /// goes along the grid's columns.
    pub(super) fn minimal_axes(case: &Matmul, [first, second]: [usize; 2]) -> [usize; 2] {
        if case.batch * case.m > case.n { [first, second] } else { [second, first] }
    }

    /// Whether the packer adds each step's partial sums in L1, as opposed to the core reloading
    /// them. ttnn ignores the flag where there is only one step.
    pub fn packer_accumulates(&self, case: &Matmul) -> bool {
        self.kernel == Kernel::Minimal || (case.compute.packer_l1_acc && self.steps > 1)
    }

    /// The bytes of a tile of partial sums, as it waits between steps.
    pub fn partial_tile_bytes(&self, case: &Matmul) -> usize {
        let format = match (case.compute.fp32_acc, self.packer_accumulates(case)) {
            (true, _) => DType::Fp32,
            (false, true) => DType::Bf16,
            (false, false) => case.out_dtype,
        };
        format.tile_bytes()
    }
}

/// How many cores compute a part of the output.
pub fn cores_used(case: &Matmul) -> usize {
    let [mt, _, nt] = case.tiles();
    let Blocking { kernel, cores, per_core, .. } = Blocking::of(case);
    match kernel {
        Kernel::Minimal => (case.batch * mt).div_ceil(per_core[0]) * nt.div_ceil(per_core[1]),
        _ => cores[0].saturating_mul(cores[1]),
    }
}

/// The config behind a profiled `auto` call that ran on `cores` cores. In 2025 ttnn also chose
/// the 1D kernel for an output in DRAM with a side of up to 16 tiles, and the count shows if it did.
pub fn resolve_profiled(case: &Matmul, cores: usize) -> MatmulConfig {
    let earlier = one_dimensional(case);
    let ran = |config: &MatmulConfig| cores_used(&Matmul { config: *config, ..*case }) == cores;
    let in_dram = case.config == MatmulConfig::Auto && case.memory == Placements::default();
    let differs = in_dram && !ran(&case.config);
    earlier.into_iter().find(|config| differs && ran(config)).unwrap_or_else(|| resolve(case))
}
