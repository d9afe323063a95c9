//! The ways to deal a matmul's output out to the cores, and the config for each.

use crate::hardware::{Grid, Matmul, MatmulConfig, MatmulFamily, Mcast, Minimal, Placement};
use crate::ops::matmul::divisors::divisors;
use crate::ops::matmul::legality::{MAX_BANK_WORKERS, kernel_takes};
use crate::ops::matmul::shards::{a_shard, w_shard};
use crate::ops::matmul::{Blocking, Kernel};

/// A core may take this many tiles more than an even share: enough to reach any subblock's side.
const MAX_PADDING: usize = 7;

/// The family's kernels. `auto` has none of its own.
pub(in crate::ops::matmul) fn kernels(family: MatmulFamily) -> &'static [Kernel] {
    match family {
        MatmulFamily::Auto => &[],
        MatmulFamily::Mcast2d => &[Kernel::Mcast2d, Kernel::Mcast2dTransposed],
        MatmulFamily::Mcast1d => &[Kernel::McastIn0, Kernel::McastIn1],
        MatmulFamily::Minimal => &[Kernel::Minimal],
        MatmulFamily::DramSharded => &[Kernel::DramSharded],
        MatmulFamily::Reuse => &[Kernel::Reuse],
    }
}

/// Every layout of the kernel that the case's placements allow, with the blocks still to choose.
pub(super) fn layouts(kernel: Kernel, case: &Matmul) -> Vec<Blocking> {
    let unshared = case.a_batch() == case.batch;
    if kernel_takes(case, kernel).is_err() || !(unshared || kernel == Kernel::McastIn1) {
        return Vec::new();
    }
    let ([mt, _, nt], [columns, rows]) = (case.tiles(), case.device_grid);
    let passes = case.w_batch();
    let height = case.batch * mt / passes;
    let layout = |cores, per_core| Blocking::unblocked(kernel, cores, per_core, passes);
    let cross = |along_m: Vec<Share>, along_n: Vec<Share>| -> Vec<Blocking> {
        let pairs = along_m.iter().flat_map(|m| along_n.iter().map(move |n| (m, n)));
        pairs.map(|(m, n)| layout([m.cores, n.cores], [m.tiles, n.tiles])).collect()
    };
    // Shards that a core works on where they lie fix its share.
    let a_height = case.a_shard.map(|shard| shard.shape[0]);
    let w_width = w_shard(case).filter(|_| case.memory.w.is_in_l1()).map(|shard| shard.shape[1]);
    let mcast = |[along_m, along_n]: [usize; 2]| {
        cross(padded_shares(height, along_m, a_height), padded_shares(nt, along_n, w_width))
    };
    let [line_columns, line_rows] = line_grid(case);
    match kernel {
        Kernel::Mcast2d => mcast([rows, columns]),
        Kernel::Mcast2dTransposed => {
            // The model times both orientations alike, so only the grid or the shards call for this.
            let mut all = mcast([columns, rows]);
            let turned = case.a_shard.is_some_and(|shard| shard.col_major);
            all.retain(|layout| turned || layout.cores[0] > rows || layout.cores[1] > columns);
            all
        }
        Kernel::McastIn0 => mcast([1, line_columns * line_rows]),
        Kernel::McastIn1 => mcast([line_columns * line_rows, 1]),
        Kernel::Minimal if passes == 1 => {
            let [along_m, along_n] = Blocking::minimal_axes(case, case.device_grid);
            cross(even_shares(height, 2, along_m), even_shares(nt, 2, along_n))
        }
        Kernel::DramSharded if case.batch * mt == 1 => {
            (1..=MAX_BANK_WORKERS).map(|workers| Blocking::dram_sharded(case, 1, workers)).collect()
        }
        Kernel::Reuse if passes == case.batch => {
            // Several matrices in one part are only of use where each core has a single shard.
            let sharded = case.memory.any_sharded();
            let several = divisors(if sharded { case.batch } else { 1 }).into_iter().skip(1);
            let heights = divisors(mt).into_iter().chain(several.map(|count| count * mt));
            let of_height = |tiles: usize| {
                let whole = Blocking { block: [tiles.min(mt), nt], ..layout([1, 1], [tiles, nt]) };
                whole.dealt_out(case.batch * mt / tiles, columns * rows)
            };
            heights
                .filter(|&tiles| a_height.is_none_or(|height| height == tiles))
                .map(of_height)
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The grid for a kernel that takes its cores row by row. Stated shards set the rows' length.
fn line_grid(case: &Matmul) -> Grid {
    let shard = case.a_shard.or(w_shard(case).filter(|_| case.memory.w.is_in_l1()));
    let columns = shard.filter(|shard| shard.grid[1] > 1).map(|shard| shard.grid[0]);
    [columns.unwrap_or(case.device_grid[0]), case.device_grid[1]]
}

/// One side of the output divided among a line of cores.
struct Share {
    cores: usize,
    tiles: usize,
}

/// Each size of share that `least` to `most` cores give, with the fewest cores that give it.
fn even_shares(tiles: usize, least: usize, most: usize) -> Vec<Share> {
    let mut shares: Vec<Share> =
        (least..=most).map(|cores| Share { cores, tiles: tiles.div_ceil(cores) }).collect();
    shares.dedup_by_key(|share| share.tiles);
    shares
}

/// No share exceeds the whole side: such a config can write past the end of the output.
fn padded_shares(tiles: usize, most: usize, fixed: Option<usize>) -> Vec<Share> {
    let padded = |share: Share| share.tiles..=tiles.min(share.tiles + MAX_PADDING);
    let mut sizes: Vec<usize> = match fixed {
        Some(size) => vec![size],
        None => even_shares(tiles, 1, most).into_iter().flat_map(padded).collect(),
    };
    sizes.sort_unstable();
    sizes.dedup();
    let shares = sizes.into_iter().map(|size| Share { cores: tiles.div_ceil(size), tiles: size });
    shares.filter(|share| share.cores <= most).collect()
}

pub(super) fn config(case: &Matmul, blocking: &Blocking) -> MatmulConfig {
    let Blocking { kernel, cores: [along_m, along_n], per_core, block, subblock, depth, .. } =
        *blocking;
    let blocks = |grid: Grid| Mcast {
        grid,
        in0_block_w: depth,
        per_core_m: per_core[0],
        per_core_n: per_core[1],
        out_subblock: subblock,
        out_block: (block != per_core && kernel != Kernel::Reuse).then_some(block),
    };
    let shard_grid = case
        .a_shard
        .filter(|_| case.memory.a == Placement::L1BlockSharded)
        .map_or([1, 1], |shard| shard.grid);
    let around_shards = |grid: Grid| [0, 1].map(|side| grid[side].max(shard_grid[side]));
    match kernel {
        Kernel::Mcast2d => MatmulConfig::mcast2d(blocks(around_shards([along_n, along_m])), false),
        Kernel::Mcast2dTransposed => {
            MatmulConfig::mcast2d(blocks(around_shards([along_m, along_n])), true)
        }
        Kernel::McastIn0 | Kernel::McastIn1 => {
            MatmulConfig::mcast1d(blocks(line_grid(case)), kernel == Kernel::McastIn0)
        }
        Kernel::Minimal => MatmulConfig::Minimal(Minimal {
            m_block: block[0],
            k_block: depth,
            n_block: block[1],
            subblock,
            grid: Some(Blocking::minimal_axes(case, blocking.cores)),
        }),
        Kernel::DramSharded => {
            // The output is spread like the activations, but over no fewer cores than compute it.
            let of_width = |per_core_n| MatmulConfig::DramSharded {
                in0_block_w: depth,
                per_core_m: 1,
                per_core_n,
                workers: blocking.bank_workers,
            };
            let storage = a_shard(&Matmul { config: of_width(1), ..*case });
            let cores = storage.map_or(1, |shard| shard.grid[0] * shard.grid[1]).max(along_n);
            of_width(case.tiles()[2].div_ceil(cores))
        }
        Kernel::Reuse => MatmulConfig::Reuse(blocks(line_grid(case))),
        Kernel::MultiCore => MatmulConfig::Auto,
    }
}
