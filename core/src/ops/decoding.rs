//! What the calls of a decoding step share. They serve several users, each at a position of its own.

use anyhow::{Result, ensure};

use super::Inputs;
use super::matmul::first_cores;
use crate::hardware::rule::{RuleCheck, require};
use crate::hardware::{DType, Memory, P150_GRID, Placement, ShardSpec, Spec, TILE, tiles};
use crate::tensor::Tensor;

/// The position that makes ttnn skip a user.
const SKIPPED: f32 = -1.0;

/// Each user's position, from a tensor if there is one, or else from a list.
pub fn positions(
    tensor: Option<&Tensor>,
    listed: &[u32],
    users: usize,
) -> Result<Vec<Option<usize>>> {
    let Some(tensor) = tensor else {
        return Ok(listed.iter().map(|&position| Some(position as usize)).take(users).collect());
    };
    let read = |&position: &f32| {
        ensure!(position >= SKIPPED, "a position is {position}; only -1 skips a user");
        Ok((position != SKIPPED).then_some(position as usize))
    };
    tensor.data().iter().take(users).map(read).collect()
}

/// Refuses a call that does not give each of its users a position. `key` names the list.
pub fn check_positions(
    tensor: Option<&Spec>,
    listed: &[u32],
    key: &str,
    users: usize,
) -> Result<()> {
    let given = tensor.map_or(listed.len(), Spec::values);
    ensure!(
        given >= users,
        "it has {users} users, and `{key}` or `positions` has {given} positions"
    );
    tensor.map_or(Ok(()), |tensor| check_indices(tensor, "positions"))
}

/// Refuses a page table that does not have a row for each user, or whose blocks cut through tiles.
pub fn check_pages(pages: &Spec, cache: &Spec, users: usize) -> Result<()> {
    let (rows, block) = (pages.stacked().0, cache.shape[2]);
    ensure!(rows >= users, "it has {users} users, and the page table has {rows} rows");
    ensure!(
        block.is_multiple_of(TILE),
        "a block of {block} positions is not modelled; use whole tiles"
    );
    check_indices(pages, "pages")
}

/// Refuses anything but tiles of floats in the first `count` inputs.
pub fn check_tiled(inputs: &Inputs<Spec>, count: usize) -> Result<()> {
    let is_other = |spec: &Spec| spec.row_major || spec.format.is_integer();
    ensure!(
        !inputs.present().take(count).any(is_other),
        "only its indices may be row-major or integers"
    );
    Ok(())
}

/// ttnn's rule for a tensor that lies as [`by_user`] says.
pub fn check_by_user(x: &Spec) -> RuleCheck {
    require!(
        [DType::Bf16, DType::Fp32].contains(&x.format) && x.memory.placement.is_sharded(),
        "x must be bf16 or fp32, and sharded with one user on each core"
    );
    Ok(())
}

pub fn check_indices(spec: &Spec, role: &str) -> Result<()> {
    ensure!(spec.format.is_integer() && spec.row_major, "`{role}` must be row-major integers");
    ensure!(!spec.memory.placement.is_sharded(), "`{role}` in shards is not modelled");
    Ok(())
}

/// A row-major tensor of indices in DRAM.
pub fn indices(shape: impl Into<Vec<usize>>) -> Spec {
    Spec { row_major: true, ..Spec::new(shape, DType::Int32) }
}

/// The bytes that a core reserves for one row of indices. Reads from DRAM come in multiples of 64.
pub fn row_bytes(indices: &Spec) -> usize {
    (4 * indices.cols()).next_multiple_of(64)
}

/// One shard of so many rows and columns on each of the first `cores`.
pub fn one_to_a_core(placement: Placement, cores: usize, shape: [usize; 2]) -> Memory {
    let grid = first_cores(cores, P150_GRID);
    Memory { placement, shard: Some(ShardSpec { grid, shape: shape.map(tiles), col_major: false }) }
}

/// Where ttnn wants a tensor of `[1, users, heads, head_dim]`: each user's heads on a core of their own.
pub fn by_user(x: &Spec) -> Memory {
    let [users, heads, width] = x.matrices();
    one_to_a_core(Placement::L1HeightSharded, users, [heads, width])
}
