//! What ttnn asks of a norm's tensors and of its shards.

use crate::hardware::rule::{RuleCheck, require};
use crate::hardware::{
    ComputeConfig, DType, Grid, P150_DRAM_GRID, Placement, ShardSpec, Spec, TILE,
};
use crate::ops::Inputs;
use crate::ops::matmul::shards_hold;

/// The inputs are `x`, the weight, the bias and the residual.
pub fn check_tensors(inputs: &Inputs<Spec>, is_rms: bool) -> RuleCheck {
    let (x, [weight, bias, residual]) = (&inputs[0], [1, 2, 3].map(|role| inputs.optional(role)));
    let is_float = |spec: &Spec| [DType::Bf16, DType::Fp32].contains(&spec.format);
    require!(
        !x.row_major || !is_rms && x.cols().is_multiple_of(TILE) && x.memory.shard.is_none(),
        "only layer_norm takes a row-major input, interleaved and in rows of whole tiles"
    );
    require!(residual.is_none_or(|own| !own.row_major), "the residual must be in tiles");
    require!(
        weight.zip(bias).is_none_or(|(weight, bias)| weight.row_major == bias.row_major),
        "the weight and the bias must have the same layout"
    );
    require!(
        weight.iter().chain(&bias).all(|own| !own.row_major || is_float(own)),
        "a row-major weight or bias must be bf16 or fp32"
    );
    require!(
        x.memory.shard.is_none() || residual.is_none_or(|own| own.memory == x.memory),
        "the residual must be sharded as the input is"
    );
    Ok(())
}

/// Each core of the grid must have a shard, and the shards must be as even as they can be.
pub fn check_shards(
    x: &Spec,
    subblock_w: usize,
    compute: ComputeConfig,
    device: Grid,
) -> RuleCheck {
    let Some(ShardSpec { grid: [columns, rows], shape, col_major }) = x.memory.shard else {
        return Ok(());
    };
    shards_hold("input", x, device, P150_DRAM_GRID[0])?;
    let (placement, cores, [height, width]) = (x.memory.placement, columns * rows, x.tile_extent());
    let [down, across] = match (shape[0] == height, col_major) {
        (true, _) => [1, cores],
        (false, true) => [columns, rows],
        (false, false) => [rows, columns],
    };
    let even = [height.div_ceil(down), width.div_ceil(across)];
    let used = height.div_ceil(shape[0]) * width.div_ceil(shape[1]);
    let widest = compute.register_tiles();
    require!(
        placement.is_in_l1() && (placement != Placement::L1HeightSharded || cores == 1),
        "it takes width or block shards in L1, not {placement}"
    );
    require!(used == cores, "{used} shards do not fill the grid ({columns}, {rows})");
    require!(shape == even, "on this grid a shard must be {even:?} tiles, not {shape:?}");
    require!(
        (1..=widest).contains(&subblock_w) && shape[1].is_multiple_of(subblock_w),
        "`subblock_w` must divide the shard's {} tiles, and be at most {widest}",
        shape[1]
    );
    Ok(())
}
