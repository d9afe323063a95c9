//! The spec of a matmul's output, with the shards that ttnn derives.

use super::shards::{a_shard, first_cores, w_shard};
use super::{Blocking, Kernel, resolve};
use crate::hardware::{Matmul, MatmulConfig, Memory, ShardSpec, Spec};

/// The output, as `[1, batch, M, N]`. Shards that fill only part of a row of cores are given the
/// rectangle around them.
pub fn out_spec(case: &Matmul) -> Spec {
    let memory = Memory { placement: case.memory.out, shard: out_shard(case) };
    Spec::new([1, case.batch, case.m, case.n], case.out_dtype).placed(memory)
}

/// ttnn gives each core's part of the output a shard. `minimal` and `multi_core` derive none.
pub(super) fn out_shard(case: &Matmul) -> Option<ShardSpec> {
    if !case.memory.out.is_sharded() {
        return None;
    }
    let [mt, _, nt] = case.tiles();
    let parts = |[height, width]: [usize; 2]| {
        (case.batch * mt).div_ceil(height).saturating_mul(nt.div_ceil(width))
    };
    let Blocking { kernel, cores: [down, across], per_core, .. } = Blocking::of(case);
    let (grid, shape, col_major) = match resolve(case) {
        MatmulConfig::Mcast2d { .. } if kernel == Kernel::Mcast2d => {
            ([across, down], per_core, false)
        }
        MatmulConfig::Mcast2d { .. } => ([down, across], per_core, true),
        MatmulConfig::Mcast1d { blocks, .. } => {
            (first_cores(down.saturating_mul(across), blocks.grid), per_core, false)
        }
        MatmulConfig::DramSharded { per_core_m, per_core_n, .. } => {
            let shape = [per_core_m, per_core_n];
            (first_cores(parts(shape), case.device_grid), shape, false)
        }
        MatmulConfig::Reuse(blocks) => {
            let ([columns, rows], count) = (blocks.grid, parts(per_core));
            if a_shard(case).or(w_shard(case)).is_none_or(|shard| shard.col_major) {
                let [y, x] = first_cores(count, [rows, columns]);
                ([x, y], per_core, true)
            } else {
                (first_cores(count, blocks.grid), per_core, false)
            }
        }
        _ => return None,
    };
    Some(ShardSpec { grid, shape, col_major })
}
