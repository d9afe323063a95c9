//! The rules on where each kernel's tensors may lie, and on their shards.

use super::blocks::fits_device;
use crate::hardware::Placement::{
    self, DramWidthSharded, L1BlockSharded, L1HeightSharded, L1WidthSharded,
};
use crate::hardware::rule::{RuleCheck, divisible, equal, require};
use crate::hardware::{Grid, Matmul, MatmulConfig, MatmulFamily, ShardSpec, Spec};
use crate::ops::matmul::shards::{a_shard, w_shard};
use crate::ops::matmul::{Blocking, Fusion, Kernel, a_spec, out_spec, w_spec};

const ROLES: [&str; 3] = ["activations", "weights", "output"];
pub const MAX_BANK_WORKERS: usize = 3;
/// The core beside each of a p150a's DRAM banks.
const BANK_CORES: [Grid; 8] = [[0, 9], [0, 0], [0, 7], [0, 3], [6, 9], [6, 1], [6, 6], [6, 4]];

/// Checks the operands, before ttnn looks at the config's sizes.
pub(super) fn operands(case: &Matmul) -> RuleCheck {
    require!(
        ![case.memory.a, case.memory.out].contains(&DramWidthSharded),
        "only the weights can be {DramWidthSharded}"
    );
    let has_field = !matches!(case.config.family(), MatmulFamily::Auto | MatmulFamily::Reuse);
    require!(
        case.fused_activation.is_none()
            || has_field
            || !(case.memory.a.is_sharded() || case.memory.w.is_sharded()),
        "with a sharded operand the activation must be a field of the program config, and {} has none",
        case.config.family()
    );
    shards_hold(ROLES[0], &a_spec(case), case.device_grid, case.banks())?;
    shards_hold(ROLES[1], &w_spec(case), case.device_grid, case.banks())
}

/// Checks that a tensor's shards cover it, and that each has one of the device's cores or banks.
pub fn shards_hold(role: &str, spec: &Spec, device: Grid, banks: usize) -> RuleCheck {
    let Some(ShardSpec { grid: [x, y], shape: [height, width], col_major }) = spec.memory.shard
    else {
        return Ok(());
    };
    let (placement, [rows, cols]) = (spec.memory.placement, spec.tile_extent());
    let [max_down, max_across] = placement.cores_along([x, y], col_major);
    let whole = |side, shard: usize, tensor: usize| {
        require!(
            shard == tensor,
            "a shard of the {placement} {role} must have the tensor's whole {side} of {tensor} \
             tiles, not {shard}"
        );
        Ok(())
    };
    match placement {
        L1BlockSharded => (),
        L1HeightSharded => whole("width", width, cols)?,
        _ => whole("height", height, rows)?,
    }
    let [down, across] = [rows.div_ceil(height), cols.div_ceil(width)];
    require!(
        down <= max_down && across <= max_across,
        "{down} x {across} shards of {height} x {width} tiles are needed for the {role}, more than \
         the grid ({x}, {y}) holds"
    );
    if placement == DramWidthSharded {
        require!(
            x <= banks && y == 1,
            "the {role}' grid ({x}, {y}) exceeds the {banks} DRAM banks"
        );
        return Ok(());
    }
    fits_device(device, &format!("the shard grid of the {role}"), [x, y])
}

/// The kinds of shard that a kernel takes for its activations, weights and output.
fn kinds_of_shard(kernel: Kernel) -> [&'static [Placement]; 3] {
    const IN_L1: &[Placement] = &[L1WidthSharded, L1HeightSharded, L1BlockSharded];
    const WIDTH: &[Placement] = &[L1WidthSharded];
    const WEIGHTS: &[Placement] = &[L1WidthSharded, DramWidthSharded];
    const WHOLE_ROWS: &[Placement] = &[L1HeightSharded, L1BlockSharded];
    match kernel {
        Kernel::Mcast2d => [WHOLE_ROWS, WEIGHTS, &[L1BlockSharded]],
        Kernel::Mcast2dTransposed => [&[L1BlockSharded], &[], &[L1BlockSharded]],
        Kernel::McastIn0 => [WIDTH, WIDTH, WIDTH],
        Kernel::McastIn1 => [&[L1HeightSharded], &[], &[L1HeightSharded]],
        Kernel::Minimal => [IN_L1, &Placement::ALL[2..], &[]],
        Kernel::DramSharded => [WIDTH, WEIGHTS, WIDTH],
        Kernel::Reuse => [WHOLE_ROWS; 3],
        Kernel::MultiCore => [&[]; 3],
    }
}

/// Checks the placements alone, which no blocking can mend.
pub fn kernel_takes(case: &Matmul, kernel: Kernel) -> RuleCheck {
    let needs_shards = kernel == Kernel::DramSharded;
    for ((role, placement), kinds) in
        ROLES.iter().zip(case.memory.all()).zip(kinds_of_shard(kernel))
    {
        let interleaved = (!needs_shards).then_some("interleaved");
        let choices = || interleaved.into_iter().chain(kinds.iter().map(|kind| kind.name()));
        require!(
            kinds.contains(&placement) || !(placement.is_sharded() || needs_shards),
            "{kernel} needs its {role} {}, not {placement}",
            choices().collect::<Vec<_>>().join(" or ")
        );
    }
    let (a, out) = (case.memory.a, case.memory.out);
    require!(
        !a.is_sharded() || !out.is_sharded() || a == out || kernel == Kernel::Mcast2d,
        "the output ({out}) must be sharded like the activations ({a})"
    );
    Ok(())
}

pub(super) fn check(case: &Matmul, config: MatmulConfig, blocking: &Blocking) -> RuleCheck {
    kernel_takes(case, blocking.kernel)?;
    if blocking.kernel == Kernel::Minimal {
        return Ok(());
    }
    if let Some(shard) = a_shard(case) {
        require!(config.fuses_batch(case.w_batch()), "sharded activations need fuse_batch");
        activations(case, config, blocking, shard)?;
    }
    if let Some(shard) = w_shard(case) {
        weights(case, blocking, shard)?;
    }
    if case.memory.out.is_sharded() {
        shards_hold(ROLES[2], &out_spec(case), case.device_grid, case.banks())?;
        output(case, blocking)?;
    }
    Ok(())
}

fn activations(
    case: &Matmul,
    config: MatmulConfig,
    blocking: &Blocking,
    shard: ShardSpec,
) -> RuleCheck {
    const WIDTH: &str = "the width of the activations' shards";
    let ShardSpec { grid: [x, y], shape: [height, width], col_major } = shard;
    let (Blocking { kernel, depth, .. }, [_, kt, _]) = (*blocking, case.tiles());
    equal("per_core_M", blocking.per_core[0], "the height of the activations' shards", height)?;
    let whole_k = kernel == Kernel::Reuse || (kernel.is_2d() && case.memory.a == L1HeightSharded);
    if whole_k {
        equal(WIDTH, width, "Kt", kt)?;
        equal("in0_block_w", depth, WIDTH, width)?;
    } else {
        require!(
            col_major == (kernel == Kernel::Mcast2dTransposed),
            "{kernel} needs the activations' shards in {}-major order",
            if col_major { "row" } else { "column" }
        );
    }
    match config {
        MatmulConfig::Mcast2d { .. } if whole_k => {
            require!(x == 1, "mcast2d needs height shards in one column of cores, not {x}");
            Ok(())
        }
        MatmulConfig::Reuse(_) => {
            let parts = case.batch * case.tiles()[0] / height;
            divisible("the number of output blocks", parts, "the cores of the shards' grid", x * y)
        }
        MatmulConfig::DramSharded { .. } => {
            divisible("Kt", kt, WIDTH, width)?;
            if depth <= width {
                return divisible(WIDTH, width, "in0_block_w", depth);
            }
            divisible("in0_block_w", depth, WIDTH, width)?;
            equal("the cores of the shards' grid", x * y, "the number of shards", kt / width)
        }
        MatmulConfig::Mcast1d { blocks, mcast_in0: true, .. } => {
            let cores = blocks.grid[0] * blocks.grid[1];
            require!(x * y <= cores, "the shards' cores ({}) exceed the grid's ({cores})", x * y);
            divisible(WIDTH, width, "in0_block_w", depth)
        }
        _ => divisible(WIDTH, width, "in0_block_w", depth),
    }
}

fn weights(case: &Matmul, blocking: &Blocking, shard: ShardSpec) -> RuleCheck {
    let ShardSpec { grid: [x, y], shape: [height, width], col_major } = shard;
    let ([mt, kt, _], kernel, memory) = (case.tiles(), blocking.kernel, case.memory);
    if kernel == Kernel::DramSharded {
        require!(!col_major, "dram_sharded needs the weights' shards in row-major order");
        return bank_workers(case, blocking, width);
    }
    if !memory.w.is_in_l1() {
        return Ok(());
    }
    equal("per_core_N", blocking.per_core[1], "the width of the weights' shards", width)?;
    match kernel {
        Kernel::Reuse => {
            divisible("per_core_M", blocking.per_core[0], "Mt", mt)?;
            let matrices = blocking.per_core[0] / mt;
            require!(
                height >= matrices * kt,
                "a shard of the weights must hold a core's {matrices} matrices of {kt} rows of \
                 tiles, not {height} rows"
            );
            let alike =
                |a: ShardSpec| memory.a == memory.w && (a.grid, a.col_major) == ([x, y], col_major);
            require!(
                a_shard(case).is_none_or(alike),
                "reuse needs its activations and weights sharded alike, on the same cores"
            );
            let parts = case.batch / matrices;
            divisible("the number of output blocks", parts, "the cores of the shards' grid", x * y)
        }
        Kernel::McastIn0 => {
            require!(
                !Fusion::of(case).fused_bias,
                "with weights sharded in L1, mcast_in0 needs a sharded bias, and this one is in DRAM"
            );
            Ok(())
        }
        _ => {
            require!(
                memory.a != L1BlockSharded,
                "weights sharded in L1 need activations that are interleaved or {L1HeightSharded}"
            );
            require!(y == 1, "mcast2d needs the weights' shards in one row of cores, not {y}");
            Ok(())
        }
    }
}

/// Several workers share a bank's `width` tiles equally, and all but the first need a free core.
fn bank_workers(case: &Matmul, blocking: &Blocking, width: usize) -> RuleCheck {
    const KEY: &str = "num_workers_per_dram_bank";
    let workers = blocking.bank_workers;
    require!(workers <= MAX_BANK_WORKERS, "{KEY} ({workers}) must be from 1 to {MAX_BANK_WORKERS}");
    let Some(ShardSpec { grid: [x, y], .. }) = a_shard(case).filter(|_| workers > 1) else {
        return Ok(());
    };
    divisible("the width of the weights' shards", width, KEY, workers)?;
    equal("the tiles of a worker", blocking.per_core[1], "its share of a bank", width / workers)?;
    let outside = BANK_CORES.iter().take(case.banks()).filter(|core| core[0] >= x || core[1] >= y);
    let free = (case.device_grid[0] * case.device_grid[1]).saturating_sub(x * y + outside.count());
    let needed = case.banks() * (workers - 1);
    require!(
        needed <= free,
        "{KEY} ({workers}) needs {needed} cores beside the activations' shards, which leave {free}"
    );
    Ok(())
}

/// A core packs its results straight into its shard, so they must come row by row.
fn output(case: &Matmul, blocking: &Blocking) -> RuleCheck {
    let Blocking { kernel, per_core: [_, width], block, subblock, passes, .. } = *blocking;
    if kernel == Kernel::DramSharded {
        return Ok(());
    }
    require!(
        passes == 1 || kernel == Kernel::Reuse,
        "a sharded output needs fuse_batch for a batch of {}",
        case.batch
    );
    for (name, [h, w]) in [("out_subblock", subblock), ("out_block", block)] {
        require!(
            h == 1 || w == width,
            "for a sharded output, {name}_w ({w}) must equal per_core_N ({width}), or {name}_h \
             ({h}) must be 1"
        );
    }
    Ok(())
}
