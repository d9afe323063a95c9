//! `ttnn.experimental.rotary_embedding`: x cos + r sin, where r is x with its halves swapped and the
//! first negated.

use anyhow::{Result, bail};

use super::datapath::Datapath;
use crate::hardware::{ComputeConfig, DType, Fidelity, Grid, TILE, tiles};
use crate::tensix::formats::{pack, packed_rows};
use crate::tensix::matrix::vectorised;
use crate::tensor::Tensor;

/// Why ttnn would refuse to rotate `x` by tables of the shapes `cos` and `sin`, or rotate it wrongly.
pub fn rotary_refusal(x: &[usize], cos: &[usize], sin: &[usize]) -> Option<String> {
    let &[_, _, seq, width] = x else {
        return Some(format!("rotary takes [batch, heads, seq, head_dim], not {x:?}"));
    };
    if x.contains(&0) || width != TILE && !width.is_multiple_of(2 * TILE) {
        return Some(format!("rotary needs a head_dim of 32 or a multiple of 64, but x is {x:?}"));
    }
    let fits = cos == sin && matches!(*cos, [1, 1, rows, cols] if rows >= seq && cols == width);
    (!fits).then(|| {
        format!("cos of {cos:?} and sin of {sin:?} must both be [1, 1, {seq} or more, {width}]")
    })
}

/// Rotates `x`, which is in `dtype`, by bf16 tables. The result is in `dtype` too, and as in ttnn its
/// sequence is padded to whole tiles.
pub fn rotary(
    x: &Tensor,
    [cos, sin]: [&Tensor; 2],
    dtype: DType,
    compute: ComputeConfig,
    grid: Grid,
) -> Result<Tensor> {
    if let Some(reason) = rotary_refusal(x.shape(), cos.shape(), sin.shape()) {
        bail!(reason);
    }
    let (seq, width) = (tiles(x.rows()) * TILE, x.cols());
    // ttnn leaves the compute config off the cores that take the most rows, unless a head is one tile.
    let default = Datapath { fidelity: Fidelity::HiFi4, fp32_acc: false };
    let on_default = if width == TILE { 0 } else { busiest_share(x.batch() * seq / TILE, grid) };
    Ok(packed_rows(&x.shape_with(seq, width), dtype, |index, row| {
        let (head, position) = (index / seq, index % seq);
        if position < x.rows() {
            let path = if index / TILE < on_default { default } else { compute.into() };
            let rows = [x.row(head * x.rows() + position), cos.row(position), sin.row(position)];
            vectorised(
                #[inline(always)]
                || rotate(row, rows, path, dtype),
            );
        }
    }))
}

/// How many of `jobs` go to the cores that take the most. They are the first ones.
fn busiest_share(jobs: usize, [columns, rows]: Grid) -> usize {
    let cores = (columns * rows).max(1);
    if jobs.is_multiple_of(cores) { jobs } else { jobs % cores * jobs.div_ceil(cores) }
}

/// One row, as the registers hold it. Each step before the last passes through a buffer in L1.
#[inline(always)]
fn rotate(result: &mut [f32], [x, cos, sin]: [&[f32]; 3], path: Datapath, format: DType) {
    let half = x.len() / 2;
    let mut turned = [&x[half..], &x[..half]].concat();
    let is_one_tile = x.len() == TILE;
    if is_one_tile {
        // The halves lie in one tile, so a product with a matrix of signs swaps them.
        for (col, value) in turned.iter_mut().enumerate() {
            *value = path.multiply(if col < half { -1.0 } else { 1.0 }, *value);
        }
        pack(&mut turned, format);
    } else {
        for value in &mut turned[..half] {
            *value = path.multiply(*value, -1.0);
        }
        pack(&mut turned[..half], format);
    }
    result.copy_from_slice(x);
    for (values, table) in [(&mut *result, cos), (&mut turned, sin)] {
        for (value, &factor) in values.iter_mut().zip(table) {
            *value = path.multiply(*value, factor);
        }
        pack(values, if is_one_tile { format } else { DType::Bf16 });
    }
    for (value, &turned) in result.iter_mut().zip(&turned) {
        *value = path.add(*value, turned);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::P150_GRID;

    /// These are the tile rows that the simulator ran at HiFi4 when it was asked for less.
    #[test]
    fn the_busiest_cores_ignore_the_compute_config() {
        assert_eq!([8, 120].map(|rows| busiest_share(rows, P150_GRID)), [8, 20]);
    }
}
