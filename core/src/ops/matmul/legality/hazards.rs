//! What ttnn accepts, although its kernels then read or write the wrong place.

use crate::hardware::rule::{RuleCheck, require};
use crate::hardware::{Grid, Matmul, MatmulConfig, Placement, ShardSpec};
use crate::ops::matmul::shards::{a_shard, w_shard};
use crate::ops::matmul::{Blocking, resolve};

/// The case must break no rule.
pub fn hazard(case: &Matmul) -> Option<String> {
    check(case).err()
}

fn check(case: &Matmul) -> RuleCheck {
    let ([mt, kt, nt], blocking) = (case.tiles(), Blocking::of(case));
    let rows = mt * case.batch / blocking.passes;
    match resolve(case) {
        MatmulConfig::Mcast1d { blocks, .. } => {
            require!(
                blocks.per_core_m <= rows,
                "per_core_M ({}) exceeds Mt ({rows}); ttnn accepts this with mcast_in0, but rows \
                 past the output's end can overwrite a neighbouring tensor",
                blocks.per_core_m
            );
            on_first_cores("activations", a_shard(case), [rows, kt], blocks.grid)?;
            on_first_cores("weights", w_shard(case), [kt, nt], blocks.grid)
        }
        MatmulConfig::Mcast2d { .. } => {
            require!(
                case.memory.w != Placement::DramWidthSharded
                    || (blocking.block[1] == blocking.per_core[1] && case.w_batch() == 1),
                "ttnn accepts weights sharded in DRAM with an out_block_w below per_core_N, or in a \
                 batch, but its reader always fetches a core's whole width of the first matrix"
            );
            Ok(())
        }
        MatmulConfig::DramSharded { .. } => {
            let Some((a, w)) = a_shard(case).zip(w_shard(case)) else { return Ok(()) };
            let (cores, shards) = (a.grid[0] * a.grid[1], kt / a.shape[1]);
            require!(
                cores == shards,
                "the activations have {shards} shards on a grid of {cores} cores; ttnn accepts \
                 this, but the kernel expects a shard on each"
            );
            let width = blocking.per_core[1] * blocking.bank_workers;
            require!(
                !case.memory.w.is_in_l1() && w.shape[1] == width,
                "ttnn accepts these weights, but the kernel reads shards {width} tiles wide from DRAM"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The 1D kernel looks for a tensor's shards on the first cores of its own grid, row by row.
fn on_first_cores(
    role: &str,
    shard: Option<ShardSpec>,
    [rows, cols]: [usize; 2],
    grid: Grid,
) -> RuleCheck {
    let Some(ShardSpec { grid: [x, y], shape: [height, width], .. }) = shard else { return Ok(()) };
    let count = rows.div_ceil(height) * cols.div_ceil(width);
    require!(
        x == grid[0] || count <= x.min(grid[0]),
        "the shards of the {role} lie on a grid of ({x}, {y}); ttnn accepts this, but the kernel \
         looks for them on the first cores of ({}, {})",
        grid[0],
        grid[1]
    );
    Ok(())
}
