//! The time that DRAM, or the L1 of all cores, takes to serve all cores at once.

use super::stages::transfer_us;
use crate::hardware::{Card, Matmul, P150_DRAM_GRID, Placement};
use crate::ops::matmul::divisors::gcd;
use crate::ops::matmul::{Blocking, Kernel};

/// Where a core finds a tensor's tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TileSource {
    Dram,
    OtherCores,
    OwnShard,
}

impl TileSource {
    /// The sources of the activations, the weights and the output.
    pub fn of(case: &Matmul, kernel: Kernel) -> [Self; 3] {
        case.memory.all().map(|placement| match placement {
            Placement::Dram | Placement::DramWidthSharded => Self::Dram,
            // minimal fetches every tile by its address, wherever it lies.
            _ if placement.is_sharded() && kernel != Kernel::Minimal => Self::OwnShard,
            _ => Self::OtherCores,
        })
    }
}

/// DRAM's rates are those of a p150a, and grow with the number of banks.
pub fn bank_share(banks: usize) -> f64 {
    banks as f64 / P150_DRAM_GRID[0] as f64
}

/// How many times slower than its best DRAM serves the activations, the weights and the output.
pub(super) fn slowdowns(case: &Matmul, blocking: &Blocking, card: &Card) -> [f64; 3] {
    let (timing, [_, kt, nt]) = (&card.timing, case.tiles());
    let conflict = |run: usize, strides: [usize; 2], exponent: f64| {
        // Tiles go round the banks in row order. Reading `run` tiles at places that are all
        // multiples of `strides` reaches one bank in `period / run`.
        let period = strides.into_iter().fold(case.banks(), gcd);
        if period > run { (period as f64 / run as f64).powf(exponent) } else { 1.0 }
    };
    let core_stride = if blocking.cores[1] > 1 { blocking.per_core[1] } else { 0 };
    let width = blocking.block[1].min(blocking.per_core[1]);
    let along_k = conflict(blocking.depth, [kt, 0], timing.k_conflict_exponent);
    let along_n = conflict(width, [nt, core_stride], timing.n_conflict_exponent);
    // All senders ask at once, and a deeper step is a longer burst on the NoC.
    let burst = 1.0 + timing.burst_slowdown * blocking.depth as f64;
    [along_k * burst, along_n * burst, along_n]
}

/// The time for one pass over all activations, one weight matrix, and the whole output.
pub(super) fn pass_us(case: &Matmul, kernel: Kernel, slowdowns: [f64; 3], card: &Card) -> [f64; 3] {
    let (timing, extra, [mt, kt, nt]) = (&card.timing, &card.extra_timing, case.tiles());
    let (a_gbs, w_gbs) = if kernel == Kernel::Minimal && case.batch * case.m > case.n {
        (timing.dram_read_gbs, timing.dram_read_other_gbs)
    } else {
        (timing.dram_read_other_gbs, timing.dram_read_gbs)
    };
    let out_gbs = match kernel {
        Kernel::McastIn0 | Kernel::McastIn1 => timing.dram_write_1d_gbs,
        _ => timing.dram_write_gbs,
    };
    let dram_gbs = [a_gbs, w_gbs, out_gbs].map(|gbs| gbs * bank_share(case.banks()));
    let l1_gbs = [extra.l1_read_gbs, extra.l1_read_gbs, extra.l1_write_gbs];
    let tiles = [[case.a_batch() * mt, kt], [kt, nt], [case.batch * mt, nt]];
    let formats = [case.a_dtype, case.w_dtype, case.out_dtype];
    let sources = TileSource::of(case, kernel);
    [0, 1, 2].map(|tensor| {
        let [rows, cols] = tiles[tensor];
        let bytes = rows as f64 * (cols * formats[tensor].tile_bytes()) as f64;
        match sources[tensor] {
            TileSource::Dram => slowdowns[tensor] * transfer_us(bytes, dram_gbs[tensor]),
            TileSource::OtherCores => transfer_us(bytes, l1_gbs[tensor]),
            TileSource::OwnShard => 0.0,
        }
    })
}
