//! `sum`, `mean`, `max` and `min`.

use anyhow::{Result, ensure};

use super::movement::finish;
use crate::graph::Value;
use crate::hardware::{Activation, DType, TILE};
use crate::ops::{Activate, Op, Reduction};
use crate::port::reading::{Reader, Reading};
use crate::tensix::ops::Statistic;

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.sum", reduce::<{ Statistic::Sum as u8 }>),
    ("ttnn.mean", reduce::<{ Statistic::Mean as u8 }>),
    ("ttnn.max", reduce::<{ Statistic::Max as u8 }>),
    ("ttnn.min", reduce::<{ Statistic::Max as u8 }>),
];

/// The kernel for row-major tensors takes this many values in one go, as that for tiles takes all.
const ROW_MAJOR_LINE: usize = 8 * TILE;

fn reduce<const STATISTIC: u8>(call: &mut Reading) -> Result<Vec<Value>>
where
    Op: From<Reduction<STATISTIC>>,
{
    call.accept(&["correction", "output_layout"]);
    let one = call.get::<isize>("dim").map(|dim| Some(vec![dim]));
    let op = Reduction::<STATISTIC> {
        dims: one.or_else(|_| call.get("dim"))?.unwrap_or_default(),
        keepdim: call.get("keepdim")?,
        scalar: Some(call.get("scalar")?).filter(|&scalar| scalar != 1.0),
        fast_and_approximate_mode: call.get("fast_and_approximate_mode")?,
        compute: call.compute("Reduce")?,
    };
    let x = call.tensor("input_tensor")?;
    let spec = call.spec(x)?;
    let is_short = op.axes(&spec).iter().all(|&axis| spec.shape[axis] <= ROW_MAJOR_LINE);
    ensure!(
        !spec.row_major || spec.format == DType::Bf16 && is_short,
        "a row-major tensor is modelled only in bf16, and up to {ROW_MAJOR_LINE} values along a dimension"
    );
    let is_whole_grid = !call.watched.is_stated("sub_core_grids");
    ensure!(is_whole_grid || is_short, "`sub_core_grids` is not modelled for a long dimension");
    let x = call.tiled(x)?;
    let results = if call.watched.name == "ttnn.min" {
        // The least value is minus the largest of the negated ones.
        let negate = Activate { function: Activation::Neg };
        ensure!(op.scalar.is_none() && !spec.format.is_block(), "this form is not modelled");
        call.is_rough = true;
        let negated = call.graph.apply(negate, [x])?;
        let largest = call.graph.apply(op, [negated])?;
        call.apply_placed(negate, [largest])?
    } else {
        call.apply_placed(op, [x])?
    };
    finish(call, results[0])
}
