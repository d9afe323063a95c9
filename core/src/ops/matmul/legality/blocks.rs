//! The rules on a config's own sizes, wherever the tensors lie.

use crate::hardware::rule::{RuleCheck, divisible, equal, require};
use crate::hardware::{Grid, Matmul, MatmulConfig, MatmulFamily, Mcast, Minimal};
use crate::ops::matmul::Fusion;
use crate::ops::matmul::blocking::{Blocking, Kernel};

pub(super) fn check(case: &Matmul, config: MatmulConfig, blocking: &Blocking) -> RuleCheck {
    let [mt, kt, _] = case.tiles();
    let keeps_activations = blocking.kernel == Kernel::McastIn1
        && Fusion::of(case).fused_activation.is_none()
        && !case.memory.a.is_sharded();
    require!(
        case.a_batch() == case.batch || keeps_activations,
        "only mcast1d without mcast_in0, a fused activation or sharded operands lets a batch share \
         its activations"
    );
    match config {
        MatmulConfig::Mcast2d { blocks, .. } | MatmulConfig::Mcast1d { blocks, .. } => {
            require!(
                case.w_batch() == 1 || !config.fuses_batch(case.w_batch()),
                "fuse_batch needs one weight for the whole batch, not {}",
                case.w_batch()
            );
            divides_evenly(case, &blocks)?;
            distribution(case, blocking, blocks.grid)
        }
        MatmulConfig::Reuse(blocks) => reuse(case, &blocks),
        MatmulConfig::Minimal(blocks) => minimal(case, &blocks),
        MatmulConfig::DramSharded { in0_block_w, per_core_m, .. } => {
            let rows = case.batch * mt;
            require!(rows == 1, "dram_sharded takes one row of tiles (M up to 32), not {rows}");
            equal("per_core_M", per_core_m, "Mt", mt)?;
            divisible("Kt", kt, "in0_block_w", in0_block_w)
        }
        MatmulConfig::Auto | MatmulConfig::AutoOnGrid(_) => Ok(()),
    }
}

pub(super) fn fits_device(device: Grid, what: &str, [columns, rows]: Grid) -> RuleCheck {
    let [max_columns, max_rows] = device;
    require!(
        columns <= max_columns && rows <= max_rows,
        "{what} ({columns}, {rows}) must fit within the device grid ({max_columns}, {max_rows})"
    );
    Ok(())
}

fn fits_destination(case: &Matmul, [height, width]: [usize; 2]) -> RuleCheck {
    let room = case.compute.register_tiles();
    let mode = if case.compute.fp32_acc { " under fp32_acc" } else { "" };
    require!(
        height * width <= room,
        "the subblock ({height} x {width}) must be at most {room} tiles{mode}"
    );
    Ok(())
}

fn divides_evenly(case: &Matmul, blocks: &Mcast) -> RuleCheck {
    let [_, kt, _] = case.tiles();
    let ([height, width], [sub_height, sub_width]) = (blocks.out_block(), blocks.out_subblock);
    let names = match case.config.family() {
        MatmulFamily::Reuse => ["per_core_M", "per_core_N"],
        _ => ["out_block_h", "out_block_w"],
    };
    fits_device(case.device_grid, "the grid", blocks.grid)?;
    divisible("Kt", kt, "in0_block_w", blocks.in0_block_w)?;
    divisible(names[0], height, "out_subblock_h", sub_height)?;
    divisible(names[1], width, "out_subblock_w", sub_width)?;
    divisible("per_core_M", blocks.per_core_m, "out_block_h", height)?;
    divisible("per_core_N", blocks.per_core_n, "out_block_w", width)?;
    fits_destination(case, blocks.out_subblock)
}

/// Checks that the per-core parts of the output can be dealt out to the grid.
fn distribution(case: &Matmul, blocking: &Blocking, [columns, rows]: Grid) -> RuleCheck {
    let [mt, _, nt] = case.tiles();
    let mt = mt * case.batch / blocking.passes;
    let ([along_m, along_n], [per_core_m, per_core_n]) = (blocking.cores, blocking.per_core);
    let within_m = || {
        require!(
            per_core_m <= mt,
            "per_core_M ({per_core_m}) exceeds Mt ({mt}), so cores would write past the output"
        );
        Ok(())
    };
    if blocking.kernel.is_2d() {
        within_m()?;
        let transposed = blocking.kernel == Kernel::Mcast2dTransposed;
        let [x, y] = if transposed { [along_m, along_n] } else { [along_n, along_m] };
        require!(x <= columns, "output blocks along x ({x}) exceed the grid's columns ({columns})");
        require!(y <= rows, "output blocks along y ({y}) exceed the grid's rows ({rows})");
        return Ok(());
    }
    let (parts, cores) = (along_m * along_n, columns * rows);
    require!(parts <= cores, "output blocks ({parts}) exceed the grid's cores ({cores})");
    if blocking.kernel == Kernel::McastIn0 {
        require!(along_m == 1, "mcast_in0 needs Mt ({mt}) within one per_core_M ({per_core_m})");
        return Ok(());
    }
    require!(
        along_n == 1,
        "without mcast_in0, Nt ({nt}) must be within one per_core_N ({per_core_n})"
    );
    within_m()?;
    let width = blocking.block[1];
    require!(
        per_core_n - nt < width,
        "without mcast_in0, Nt ({nt}) must reach the last block of per_core_N ({per_core_n}), \
         whose out_block_w is {width}"
    );
    Ok(())
}

fn reuse(case: &Matmul, blocks: &Mcast) -> RuleCheck {
    let [mt, _, nt] = case.tiles();
    divides_evenly(case, blocks)?;
    require!(
        case.batch == case.w_batch(),
        "reuse needs a weight for each product, not one for a batch of {}",
        case.batch
    );
    if blocks.per_core_m > mt {
        divisible("per_core_M", blocks.per_core_m, "Mt", mt)?;
        divisible("the batch's rows of tiles", case.batch * mt, "per_core_M", blocks.per_core_m)?;
    } else {
        divisible("Mt", mt, "per_core_M", blocks.per_core_m)?;
    }
    equal("per_core_N", blocks.per_core_n, "Nt", nt)?;
    let (parts, cores) = (case.batch * mt / blocks.per_core_m, blocks.grid[0] * blocks.grid[1]);
    require!(
        parts <= cores || !case.memory.out.is_sharded(),
        "the output's shards ({parts}) exceed the grid's cores ({cores})"
    );
    divisible("Mt", mt, "out_subblock_h", blocks.out_subblock[0])
}

fn minimal(case: &Matmul, blocks: &Minimal) -> RuleCheck {
    require!(case.w_batch() == 1, "minimal takes one weight matrix, not a batch of {}", case.batch);
    divisible("M_block", blocks.m_block, "subblock_h", blocks.subblock[0])?;
    divisible("N_block", blocks.n_block, "subblock_w", blocks.subblock[1])?;
    let [columns, rows] = blocks.grid.unwrap_or(case.device_grid);
    require!(
        columns >= 2 && rows >= 2,
        "minimal needs a grid of at least 2x2, not {columns}x{rows}"
    );
    fits_device(case.device_grid, "the grid", [columns, rows])?;
    fits_destination(case, blocks.subblock)
}
