//! The specs of a matmul's inputs, with the shards that the user leaves open.

use super::divisors::{divisors, gcd};
use crate::hardware::{Card, Grid, Matmul, MatmulConfig, Memory, Placement, ShardSpec, Spec};

/// The activations, as `[1, 1 or batch, M, K]`.
pub fn a_spec(case: &Matmul) -> Spec {
    let memory = Memory { placement: case.memory.a, shard: a_shard(case) };
    Spec::new([1, case.a_batch(), case.m, case.k], case.a_dtype).placed(memory)
}

/// The weights, as `[1, 1 or batch, K, N]`.
pub fn w_spec(case: &Matmul) -> Spec {
    let memory = Memory { placement: case.memory.w, shard: w_shard(case) };
    Spec::new([1, case.w_batch(), case.k, case.n], case.w_dtype).placed(memory)
}

/// What the activations, the weights and `l1_taken` hold of each core's L1.
pub(super) fn input_bytes(case: &Matmul) -> u64 {
    let each = [a_spec(case), w_spec(case)].map(|spec| spec.l1_bytes(case.device_grid));
    each.into_iter().fold(case.l1_taken, u64::saturating_add)
}

/// The case with the card's DRAM banks, unless it states its own.
pub(super) fn on_card(case: &Matmul, card: &Card) -> Matmul {
    Matmul { dram_banks: case.dram_banks.or(Some(card.dram_banks)), ..*case }
}

pub(super) fn w_shard(case: &Matmul) -> Option<ShardSpec> {
    let [_, kt, nt] = case.tiles();
    let shape = [kt, nt.div_ceil(case.banks())];
    let across_banks = ShardSpec { grid: [case.banks(), 1], shape, col_major: false };
    case.memory.w.is_sharded().then(|| case.w_shard.unwrap_or(across_banks))
}

/// The stated shards of the activations, or else those that suit the config.
pub(super) fn a_shard(case: &Matmul) -> Option<ShardSpec> {
    if case.a_shard.is_some() || !case.memory.a.is_sharded() {
        return case.a_shard;
    }
    let [mt, kt, _] = case.tiles();
    let (placement, tiles) = (case.memory.a, [case.a_batch() * mt, kt]);
    let (grid, col_major, height, depth) = match case.config {
        MatmulConfig::Auto | MatmulConfig::Minimal(_) => (case.device_grid, false, None, 1),
        MatmulConfig::AutoOnGrid(grid) => (grid, false, None, 1),
        MatmulConfig::DramSharded { in0_block_w, .. } => {
            return Some(storage_shards(case, in0_block_w));
        }
        MatmulConfig::Mcast2d { blocks, transpose_mcast, .. } => {
            (blocks.grid, transpose_mcast, Some(blocks.per_core_m), blocks.in0_block_w)
        }
        MatmulConfig::Mcast1d { blocks, .. } | MatmulConfig::Reuse(blocks) => {
            (blocks.grid, false, Some(blocks.per_core_m), blocks.in0_block_w)
        }
    };
    let mut shard = spread(placement, tiles, grid, col_major, height, depth);
    if let (MatmulConfig::Reuse(_), Placement::L1HeightSharded) = (case.config, placement) {
        // This kernel needs a shard on every core of the shards' grid.
        shard.grid = rectangle(tiles[0].div_ceil(shard.shape[0]), grid).unwrap_or(shard.grid);
    }
    Some(shard)
}

/// Spreads a tensor over as much of `grid` as it can fill, in shards of the given `height` whose
/// width is a multiple of `depth`.
fn spread(
    placement: Placement,
    [rows, cols]: [usize; 2],
    grid: Grid,
    col_major: bool,
    height: Option<usize>,
    depth: usize,
) -> ShardSpec {
    let [down, across] = placement.cores_along(grid, col_major);
    let shape = [
        height.filter(|_| down > 1).unwrap_or(rows.div_ceil(down)),
        cols.div_ceil(across).next_multiple_of(if across > 1 { depth } else { 1 }),
    ];
    let used = [cols.div_ceil(shape[1]), rows.div_ceil(shape[0])];
    let grid = match placement {
        Placement::L1BlockSharded if col_major => [used[1], used[0]],
        Placement::L1BlockSharded => used,
        _ => first_cores(used[0] * used[1], grid),
    };
    ShardSpec { grid, shape, col_major }
}

/// `dram_sharded` needs equal shards on a whole rectangle. The most of them take the least L1.
fn storage_shards(case: &Matmul, depth: usize) -> ShardSpec {
    let [mt, kt, _] = case.tiles();
    let counts = divisors(kt / gcd(kt, depth)).into_iter().rev();
    let grid = counts.filter_map(|count| rectangle(count, case.device_grid)).next();
    let grid = grid.unwrap_or([1, 1]);
    ShardSpec { grid, shape: [case.batch * mt, kt / (grid[0] * grid[1])], col_major: false }
}

/// The widest rectangle of exactly `count` cores within a grid.
fn rectangle(count: usize, [columns, rows]: Grid) -> Option<Grid> {
    let width = (1..=columns).rfind(|&width| count.is_multiple_of(width))?;
    (count / width <= rows).then_some([width, count / width])
}

/// The rectangle around the first `count` cores of a grid, row by row.
pub fn first_cores(count: usize, [columns, _]: Grid) -> Grid {
    [count.min(columns), count.div_ceil(columns)]
}
