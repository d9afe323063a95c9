//! One description of every family's blocking, and the arithmetic of divisors that they share.

use super::resolve;
use crate::hardware::{ComputeConfig, Matmul, MatmulConfig, Mcast};
use crate::named_enum;

named_enum! {
    /// How operands reach the cores.
    pub(crate) enum Kernel as "kernel" {
        Mcast2d = "mcast2d",
        Mcast2dTransposed = "mcast2d_transposed",
        /// One core multicasts the activations; every core reads its own weights.
        McastIn0 = "mcast1d_in0",
        /// One core multicasts the weights; every core reads its own activations.
        McastIn1 = "mcast1d_in1",
        /// Each core passes a block on to its neighbour.
        Minimal = "minimal",
    }
}

/// Sizes are in tiles; pairs are along M, then N.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Blocking {
    pub kernel: Kernel,
    pub cores: [usize; 2],
    pub per_core: [usize; 2],
    /// The part of the output that a core holds at once.
    pub block: [usize; 2],
    /// The part of it that the destination registers hold at once.
    pub subblock: [usize; 2],
    /// The depth of one step along K.
    pub depth: usize,
    /// Steps along K for each block.
    pub steps: usize,
}

impl Blocking {
    pub fn of(case: &Matmul) -> Self {
        let [mt, kt, nt] = case.tiles();
        let mcast = |kernel, blocks: Mcast| Self {
            kernel,
            cores: [mt.div_ceil(blocks.per_core_m), nt.div_ceil(blocks.per_core_n)],
            per_core: [blocks.per_core_m, blocks.per_core_n],
            block: blocks.out_block(),
            subblock: blocks.out_subblock,
            depth: blocks.in0_block_w,
            steps: kt.div_ceil(blocks.in0_block_w),
        };
        match case.config {
            MatmulConfig::Auto => Self::of(&Matmul { config: resolve(case), ..*case }),
            MatmulConfig::Mcast2d { blocks, transpose_mcast } => mcast(
                if transpose_mcast { Kernel::Mcast2dTransposed } else { Kernel::Mcast2d },
                blocks,
            ),
            MatmulConfig::Mcast1d { blocks, mcast_in0 } => {
                mcast(if mcast_in0 { Kernel::McastIn0 } else { Kernel::McastIn1 }, blocks)
            }
            MatmulConfig::Minimal(minimal) => {
                let cores = Self::minimal_axes(case, minimal.grid.unwrap_or(case.device_grid));
                Self {
                    kernel: Kernel::Minimal,
                    cores,
                    per_core: [mt.div_ceil(cores[0]), nt.div_ceil(cores[1])],
                    block: [minimal.m_block, minimal.n_block],
                    subblock: minimal.subblock,
                    depth: minimal.k_block,
                    steps: kt.div_ceil(minimal.k_block),
                }
            }
        }
    }

    /// Turns a grid into `minimal`'s cores along M and N, or back: the longer side of the output
    /// goes along the grid's columns.
    pub(super) fn minimal_axes(case: &Matmul, [first, second]: [usize; 2]) -> [usize; 2] {
        if case.m > case.n { [first, second] } else { [second, first] }
    }

    /// Whether the packer adds each step's partial sums in L1, as opposed to the core reloading
    /// them. ttnn ignores the flag where there is only one step.
    pub fn packer_accumulates(&self, case: &Matmul) -> bool {
        self.kernel == Kernel::Minimal || (case.compute.packer_l1_acc && self.steps > 1)
    }

    /// The bytes of one tile of partial sums.
    pub fn partial_tile_bytes(&self, case: &Matmul) -> usize {
        match (case.compute.fp32_acc, self.packer_accumulates(case)) {
            (true, _) => FP32_TILE_BYTES,
            (false, true) => BF16_TILE_BYTES,
            (false, false) => case.out_dtype.tile_bytes(),
        }
    }
}

pub(super) const FP32_TILE_BYTES: usize = 4096;
pub(super) const BF16_TILE_BYTES: usize = 2048;

/// How many cores compute a part of the output.
pub(crate) fn cores_used(case: &Matmul) -> usize {
    let [mt, _, nt] = case.tiles();
    let [height, width] = Blocking::of(case).per_core;
    mt.div_ceil(height) * nt.div_ceil(width)
}

/// With batched weights ttnn adds the bias in a second operation.
pub(super) fn bias_is_fused(case: &Matmul) -> bool {
    case.bias && case.batch == 1
}

/// The tiles that the destination registers hold, and so the largest subblock.
pub(super) fn destination_tiles(compute: ComputeConfig) -> usize {
    if compute.fp32_acc { 4 } else { 8 }
}

/// The divisors come in rising order.
pub(super) fn divisors(number: usize) -> Vec<usize> {
    let small = (1..=number.isqrt()).filter(|divisor| number.is_multiple_of(*divisor));
    let mut all: Vec<usize> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    all.sort_unstable();
    all.dedup();
    all
}

pub(super) fn largest_divisor(number: usize, at_most: usize) -> usize {
    (1..=at_most).rev().find(|divisor| number.is_multiple_of(*divisor)).unwrap_or(1)
}
