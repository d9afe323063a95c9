//! The shards in which a norm or an elementwise call can work.

use anyhow::{Result, ensure};

use crate::hardware::{ComputeConfig, Grid, Memory, Placement, ShardSpec, Spec, TILE, tiles};
use crate::tensor::round_to_bf16;

/// A sharded norm scales its sums by two factors in bf16. This admits the rounding of one third.
const MAX_MEAN_BIAS: f32 = 0.002;

/// ttnn's sharded norm needs blocks or columns of the tensor, shared evenly by all cores of the grid.
pub(super) fn check_even(x: &Spec, Memory { placement, shard }: Memory) -> Result<()> {
    let Some(shard) = shard else { return Ok(()) };
    ensure!(
        matches!(placement, Placement::L1BlockSharded | Placement::L1WidthSharded),
        "`x_memory` is {placement}; it takes block or width shards in L1"
    );
    let ([rows, cols], cores) =
        (x.tile_extent(), placement.cores_along(shard.grid, shard.col_major));
    let is_even = |tiles: usize, side: usize| {
        let (cores, share) = (cores[side], shard.shape[side]);
        cores > 0 && share == tiles.div_ceil(cores) && tiles.div_ceil(share) == cores
    };
    let is_one_line = shard.shape[0] == rows && cores[0] > 1;
    ensure!(
        is_even(rows, 0) && is_even(cols, 1) && !is_one_line,
        "shards of {:?} tiles on a grid of {:?} do not share out its {rows} x {cols} tiles evenly",
        shard.shape,
        shard.grid
    );
    Ok(())
}

/// The widest subblock that the registers hold.
pub fn norm_subblock(shard: ShardSpec, compute: ComputeConfig) -> usize {
    (1..=compute.register_tiles()).rfind(|&width| shard.shape[1].is_multiple_of(width)).unwrap_or(1)
}

/// Every way to deal `x` out to a rectangle of cores in shards of one width.
pub(super) fn even_shards(x: &Spec, [columns, lines]: Grid) -> Vec<Memory> {
    let ([rows, cols], mut all) = (x.tile_extent(), Vec::new());
    let whole = |cores: &usize| x.cols().is_multiple_of(cores * TILE);
    let mut offer = |placement: Placement, grid, col_major| {
        let mut shard = ShardSpec { grid, shape: [1, 1], col_major };
        let [down, across] = placement.cores_along(grid, col_major);
        shard.shape = [rows.div_ceil(down), cols / across];
        let memory = Memory { placement, shard: Some(shard) };
        all.extend(check_even(x, memory).is_ok().then_some(memory));
    };
    for across in (2..=columns * lines).filter(whole) {
        for down in 1..=columns.max(lines) {
            if across <= columns && down <= lines {
                offer(Placement::L1BlockSharded, [across, down], false);
            } else if across <= lines && down <= columns {
                offer(Placement::L1BlockSharded, [down, across], true);
            }
        }
        let width = (1..=columns).rfind(|&width| across.is_multiple_of(width)).unwrap_or(1);
        if across / width <= lines {
            offer(Placement::L1WidthSharded, [width, across / width], false);
        }
    }
    all
}

/// Those in which a norm finds each row's mean about as well as an interleaved one.
pub fn norm_shards(x: &Spec, grid: Grid) -> Vec<Memory> {
    let keeps_mean = |shard: ShardSpec| {
        let (width, cores) = (x.cols() as f32, (tiles(x.cols()) / shard.shape[1]) as f32);
        let factor = round_to_bf16(cores / width) * round_to_bf16(cores.recip()) * width;
        (factor - 1.0).abs() <= MAX_MEAN_BIAS
    };
    even_shards(x, grid).into_iter().filter(|own| own.shard.is_some_and(keeps_mean)).collect()
}
