//! The few configs that a sweep tries for each family.

use std::sync::LazyLock;

use super::blocking::cores_used;
use super::divisors::{dividing_blocks, largest_divisor};
use super::legality::kernel_takes;
use super::space::kernels;
use super::subblocks::subblock;
use super::{Blocking, fastest_at_each_depth, refusal};
use crate::hardware::{Card, Grid, Matmul, MatmulConfig, MatmulFamily, Mcast, Minimal, TILE};

#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// The name in reports, such as `mcast2d:full:ibw8`.
    pub variant: String,
    pub config: MatmulConfig,
    pub layout: Option<String>,
    pub cores_used: Option<usize>,
}

/// The usual K block is the largest divisor of Kt up to this.
const DEEP: usize = 8;
const SHALLOW: usize = 4;
/// The largest side of a block that [`minimal`] picks.
const MAX_MINIMAL_BLOCK: usize = 16;

/// The family's candidates for the case's shape, grid and accumulation. They need not fit L1.
/// With shards, and in `dram_sharded` and `reuse`, few configs are legal, so the search finds them.
pub fn candidates(family: MatmulFamily, case: &Matmul) -> Vec<Candidate> {
    let only = |config| {
        vec![Candidate { variant: family.to_string(), config, layout: None, cores_used: None }]
    };
    let interleaved = !case.memory.any_sharded();
    match family {
        MatmulFamily::Auto => only(MatmulConfig::Auto),
        MatmulFamily::Mcast2d if interleaved => mcast2d(case),
        MatmulFamily::Mcast1d if interleaved => mcast1d(case),
        MatmulFamily::Minimal => only(MatmulConfig::Minimal(minimal(case))),
        _ => searched(family, case),
    }
}

/// The reason to give where [`candidates`] is empty.
pub fn why_no_candidates(family: MatmulFamily, case: &Matmul) -> String {
    let refusals = kernels(family).iter().map(|&kernel| kernel_takes(case, kernel).err());
    match refusals.collect::<Option<Vec<String>>>() {
        Some(refusals) => refusals.join("; "),
        None => format!("no {family} config is legal for this shape and these shards, and fits L1"),
    }
}

/// The built-in card's fastest config at the deepest legal K block up to each usual depth, or else
/// at the shallowest.
fn searched(family: MatmulFamily, case: &Matmul) -> Vec<Candidate> {
    static CARD: LazyLock<Card> = LazyLock::new(Card::default);
    let configs = fastest_at_each_depth(&[family], case, &CARD);
    let depth = |config: MatmulConfig| Blocking::of(&Matmul { config, ..*case }).depth;
    let up_to = |most| configs.iter().rfind(|&&config| depth(config) <= most).or(configs.first());
    let mut chosen: Vec<MatmulConfig> =
        [2 * DEEP, DEEP, SHALLOW].into_iter().filter_map(up_to).copied().collect();
    chosen.dedup();
    chosen.into_iter().map(|config| named(case, "fitted", depth(config), config)).collect()
}

/// M, K and N in tiles, with a batch on one weight stacked along M.
fn stacked_tiles(case: &Matmul) -> [usize; 3] {
    let [mt, kt, nt] = case.tiles();
    [mt * case.batch / case.w_batch(), kt, nt]
}

fn named(case: &Matmul, layout: &str, depth: usize, config: MatmulConfig) -> Candidate {
    Candidate {
        variant: format!("{}:{layout}:ibw{depth}", config.family()),
        config,
        layout: Some(layout.into()),
        cores_used: Some(cores_used(&Matmul { config, ..*case })),
    }
}

/// The whole grid both ways round, and where M is short, one row of tiles for each line of cores.
fn mcast2d(case: &Matmul) -> Vec<Candidate> {
    let [mt, kt, nt] = stacked_tiles(case);
    let [columns, rows] = case.device_grid;
    let deep = largest_divisor(kt, DEEP);
    let candidate = |layout: &str, grid: Grid, transpose_mcast: bool, depth: usize| {
        let [along_m, along_n] = if transpose_mcast { grid } else { [grid[1], grid[0]] };
        let (per_core_m, per_core_n) = (mt.div_ceil(along_m), nt.div_ceil(along_n));
        let blocks = Mcast {
            grid,
            in0_block_w: depth,
            per_core_m,
            per_core_n,
            out_subblock: wide_subblock([per_core_m, per_core_n], case.compute.register_tiles()),
            out_block: None,
        };
        named(case, layout, depth, MatmulConfig::mcast2d(blocks, transpose_mcast))
    };
    let all = [
        Some(candidate("full", case.device_grid, false, deep)),
        (deep != SHALLOW && kt % SHALLOW == 0)
            .then(|| candidate("full", case.device_grid, false, SHALLOW)),
        Some(candidate("full_T", case.device_grid, true, deep)),
        (mt <= rows).then(|| candidate(&format!("rows={mt}"), [columns, mt], false, deep)),
        (mt <= columns).then(|| candidate(&format!("cols={mt}_T"), [mt, rows], true, deep)),
    ];
    all.into_iter().flatten().collect()
}

/// One row of tiles, unless four rows (or else two) make a larger subblock.
fn wide_subblock([height, width]: [usize; 2], max_tiles: usize) -> [usize; 2] {
    let of_rows = |rows: usize| [rows, largest_divisor(width, max_tiles / rows)];
    let flat = of_rows(1);
    let tall = [4, 2].into_iter().find(|rows| height % rows == 0).map(of_rows);
    tall.filter(|[h, w]| h * w > flat[1]).unwrap_or(flat)
}

/// Each operand multicast in turn, at two depths, with the largest output block that fits L1.
fn mcast1d(case: &Matmul) -> Vec<Candidate> {
    let [mt, kt, nt] = stacked_tiles(case);
    let cores = case.device_grid[0] * case.device_grid[1];
    let mut depths = vec![largest_divisor(kt, DEEP), largest_divisor(kt, SHALLOW)];
    depths.dedup();
    let candidate = |mcast_in0: bool, depth: usize| {
        let [height, width] =
            if mcast_in0 { [mt, nt.div_ceil(cores)] } else { [mt.div_ceil(cores), nt] };
        let config = |block: [usize; 2]| {
            let blocks = Mcast {
                grid: case.device_grid,
                in0_block_w: depth,
                per_core_m: height,
                per_core_n: width,
                out_subblock: subblock(block, case.compute.register_tiles()),
                out_block: (block != [height, width]).then_some(block),
            };
            MatmulConfig::mcast1d(blocks, mcast_in0)
        };
        let block = dividing_blocks([height, width])
            .into_iter()
            .filter(|&block| refusal(&Matmul { config: config(block), ..*case }).is_none())
            .max_by_key(|&[h, w]| (h * w, h.min(w)));
        named(case, if mcast_in0 { "in0" } else { "in1" }, depth, config(block.unwrap_or([1, 1])))
    };
    let both_ways = [true, false].into_iter();
    let pairs = both_ways.flat_map(|mcast_in0| depths.iter().map(move |&depth| (mcast_in0, depth)));
    pairs.map(|(mcast_in0, depth)| candidate(mcast_in0, depth)).collect()
}

/// The heuristic of tt_dit, Tenstorrent's library of diffusion models. It counts whole tiles only.
fn minimal(case: &Matmul) -> Minimal {
    let [mt, kt, nt] = [case.m * case.batch / case.w_batch(), case.k, case.n]
        .map(|elements| (elements / TILE).max(1));
    let [columns, rows] = case.device_grid;
    let [height, width] = match nt {
        ..=4 => [4, 1],
        _ if nt % 4 == 0 => [1, 4],
        ..=24 if nt % 3 == 0 => [1, 3],
        _ if nt % 2 == 0 => [1, 2],
        _ => [1, 1],
    };
    let block = |tiles: usize, cores: usize, unit: usize| {
        tiles.div_ceil(cores).next_multiple_of(unit).min(MAX_MINIMAL_BLOCK / unit * unit)
    };
    let m_block = block(mt, columns, height);
    let mut n_block = block(nt, rows, width);
    while n_block > width && nt % n_block != 0 {
        n_block -= width;
    }
    let [padded_mt, _, padded_nt] = stacked_tiles(case);
    Minimal {
        m_block: if padded_mt < m_block { height } else { m_block },
        k_block: largest_divisor(kt, DEEP),
        n_block: if padded_nt < n_block { width } else { n_block },
        subblock: [height, width],
        grid: None,
    }
}
