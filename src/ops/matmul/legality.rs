//! The rules by which ttnn 0.81.1 refuses a matmul, in the order in which it applies them.

use super::blocking::{Blocking, Kernel, destination_tiles};
use super::{l1, resolve};
use crate::hardware::{Card, Grid, Matmul, MatmulConfig, Mcast, Minimal};

/// The error is the rule that is broken, with its figures.
type RuleCheck = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

/// Why ttnn refuses the case, with the figures.
pub(crate) fn refusal(case: &Matmul) -> Option<String> {
    broken_rule(case).or_else(|| l1::overflow(l1::bytes(case, &Blocking::of(case))))
}

/// The first rule that the case breaks, memory aside.
pub(super) fn broken_rule(case: &Matmul) -> Option<String> {
    match resolve(case) {
        MatmulConfig::Mcast2d { blocks, .. } | MatmulConfig::Mcast1d { blocks, .. } => {
            mcast(case, &blocks).err()
        }
        MatmulConfig::Minimal(blocks) => minimal(case, &blocks).err(),
        MatmulConfig::Auto => None,
    }
}

pub(super) fn dram_overflow(case: &Matmul, card: &Card) -> Option<String> {
    let [mt, kt, nt] = case.tiles().map(|tiles| tiles as f64);
    let activations = mt * kt * case.a_dtype.tile_bytes() as f64;
    let output = mt * nt * case.out_dtype.tile_bytes() as f64;
    let bytes = case.weight_bytes() + case.batch as f64 * (activations + output);
    (bytes > card.dram_bytes as f64).then(|| {
        format!("the tensors take {bytes} B, more than the card's {} B of DRAM", card.dram_bytes)
    })
}

/// ttnn refuses `per_core_M` above Mt in the other multicast kernels, but lets this one through.
pub(super) fn hazard(case: &Matmul) -> Option<String> {
    let MatmulConfig::Mcast1d { blocks, mcast_in0: true } = case.config else { return None };
    let [mt, ..] = case.tiles();
    (blocks.per_core_m > mt).then(|| {
        format!(
            "per_core_M ({}) exceeds Mt ({mt}); ttnn accepts this with mcast_in0, but rows past \
             the output's end can overwrite a neighbouring tensor",
            blocks.per_core_m
        )
    })
}

fn divisible(name: &str, size: usize, part_name: &str, part: usize) -> RuleCheck {
    require!(
        size.is_multiple_of(part),
        "{name} ({size}) must be divisible by {part_name} ({part})"
    );
    Ok(())
}

fn fits_device(case: &Matmul, [columns, rows]: Grid) -> RuleCheck {
    let [max_columns, max_rows] = case.device_grid;
    require!(
        columns <= max_columns && rows <= max_rows,
        "the grid ({columns}, {rows}) must fit within the device grid ({max_columns}, {max_rows})"
    );
    Ok(())
}

fn fits_destination(case: &Matmul, [height, width]: [usize; 2]) -> RuleCheck {
    let room = destination_tiles(case.compute);
    let mode = if case.compute.fp32_acc { " under fp32_acc" } else { "" };
    require!(
        height * width <= room,
        "the subblock ({height} x {width}) must be at most {room} tiles{mode}"
    );
    Ok(())
}

fn mcast(case: &Matmul, blocks: &Mcast) -> RuleCheck {
    let [_, kt, _] = case.tiles();
    let ([height, width], [sub_height, sub_width]) = (blocks.out_block(), blocks.out_subblock);
    fits_device(case, blocks.grid)?;
    divisible("Kt", kt, "in0_block_w", blocks.in0_block_w)?;
    divisible("out_block_h", height, "out_subblock_h", sub_height)?;
    divisible("out_block_w", width, "out_subblock_w", sub_width)?;
    divisible("per_core_M", blocks.per_core_m, "out_block_h", height)?;
    divisible("per_core_N", blocks.per_core_n, "out_block_w", width)?;
    fits_destination(case, blocks.out_subblock)?;
    distribution(case, &Blocking::of(case), blocks.grid)
}

/// Checks that the per-core parts of the output can be dealt out to the grid.
fn distribution(case: &Matmul, blocking: &Blocking, [columns, rows]: Grid) -> RuleCheck {
    let [mt, _, nt] = case.tiles();
    let ([along_m, along_n], [per_core_m, per_core_n]) = (blocking.cores, blocking.per_core);
    let within_m = || {
        require!(
            per_core_m <= mt,
            "per_core_M ({per_core_m}) exceeds Mt ({mt}), so cores would write past the output"
        );
        Ok(())
    };
    if let Kernel::Mcast2d | Kernel::Mcast2dTransposed = blocking.kernel {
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

fn minimal(case: &Matmul, blocks: &Minimal) -> RuleCheck {
    require!(case.batch == 1, "minimal takes one weight matrix, not a batch of {}", case.batch);
    divisible("M_block", blocks.m_block, "subblock_h", blocks.subblock[0])?;
    divisible("N_block", blocks.n_block, "subblock_w", blocks.subblock[1])?;
    let [columns, rows] = blocks.grid.unwrap_or(case.device_grid);
    require!(
        columns >= 2 && rows >= 2,
        "minimal needs a grid of at least 2x2, not {columns}x{rows}"
    );
    fits_device(case, [columns, rows])?;
    fits_destination(case, blocks.subblock)
}
