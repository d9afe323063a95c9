//! `ttnn.slice`: the part from `start` to `end` along one axis, in steps.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::matmul::gcd;
use super::movement::{Movement, Moves};
use super::{Call, Inputs, Signature};
use crate::hardware::{Card, Grid, Spec, TILE, l1, tiles};
use crate::tensix::formats::BLOCK;
use crate::tensor::Tensor;

/// A reader shifts a row into place word by word, unless it starts at a multiple of this many bytes.
const DRAM_ALIGNMENT: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub axis: usize,
    pub start: usize,
    pub end: usize,
    #[serde(default = "one")]
    pub step: usize,
}

fn one() -> usize {
    1
}

impl Movement for Slice {
    const NAME: &str = "slice";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let (Self { axis, start, end, step }, mut shape) = (*self, inputs[0].shape.clone());
        ensure!(
            start < end && shape.get(axis).is_some_and(|&size| end <= size),
            "{start}..{end} is outside dimension {axis} of {shape:?}"
        );
        ensure!(step > 0, "`step` must be above 0");
        shape[axis] = (end - start).div_ceil(step);
        Ok(vec![shape])
    }

    fn call(&self, types: &Signature) -> Call {
        let ends = types.inputs[0].shape.clone();
        let mut bounds = [vec![0; ends.len()], ends];
        (bounds[0][self.axis], bounds[1][self.axis]) = (self.start, self.end);
        let mut steps = vec![1; bounds[0].len()];
        steps[self.axis] = self.step;
        let steps = (self.step > 1).then_some(steps);
        bounds.into_iter().chain(steps).fold(Call::on("slice", 1), Call::arg)
    }

    fn method(&self, types: &Signature) -> Moves {
        if types.inputs[0] == types.outputs[0] {
            return Moves::View;
        }
        Moves::of_cuts(&types.inputs[0], self.axis, [self.start, self.step - 1].into_iter())
    }

    /// A narrow part of every row may lie in only some of the DRAM banks.
    fn moving_us(&self, types: &Signature, grid: Grid, card: &Card) -> f64 {
        let mut work = self.method(types).work(types, grid, card);
        let (x, out) = (&types.inputs[0], &types.outputs[0]);
        let [width, kept] = [x, out].map(|spec| tiles(spec.cols()));
        let value_bytes = x.format.tile_bytes() / (TILE * TILE);
        let is_shifted = self.axis + 1 == x.shape.len()
            && !(self.start % DRAM_ALIGNMENT * value_bytes).is_multiple_of(DRAM_ALIGNMENT);
        if !x.row_major {
            work.reads[0].bank_share = (kept as f64 / gcd(width, card.dram_banks) as f64).min(1.0);
        } else if is_shifted {
            let words = work.steps * (out.cols() * value_bytes) as f64 / 4.0;
            work.reader_us = words * card.op_timing.spread_cycles / card.clock_mhz;
        }
        work.us(card)
    }

    /// Beside two tiles, the kernel keeps a counter for each dimension.
    fn check(&self, types: &Signature) -> Result<u64, String> {
        l1::buffers_end(2 * types.inputs[0].format.tile_bytes() + 4 * types.inputs[0].shape.len())
    }

    fn keeps_blocks(&self, types: &Signature) -> bool {
        self.axis + 1 < types.inputs[0].shape.len()
            || self.start.is_multiple_of(BLOCK) && self.step == 1
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let Self { axis, start, end, step } = *self;
        if step == 1 {
            return Ok(vec![inputs[0].sliced(axis, start, end)?]);
        }
        let parts = (start..end).step_by(step).map(|at| inputs[0].sliced(axis, at, at + 1));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(vec![Tensor::concat(&Vec::from_iter(&parts), axis)?])
    }
}
