//! `ttnn.slice`: the part from `start` to `end` along one axis.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::movement::{Movement, Moves};
use super::{Call, Inputs, Signature};
use crate::hardware::{Spec, l1};
use crate::tensix::formats::BLOCK;
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub axis: usize,
    pub start: usize,
    pub end: usize,
}

impl Movement for Slice {
    const NAME: &str = "slice";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let (Self { axis, start, end }, mut shape) = (*self, inputs[0].shape.clone());
        ensure!(
            start < end && shape.get(axis).is_some_and(|&size| end <= size),
            "{start}..{end} is outside dimension {axis} of {shape:?}"
        );
        shape[axis] = end - start;
        Ok(vec![shape])
    }

    fn call(&self, types: &Signature) -> Call {
        let ends = types.inputs[0].shape.clone();
        let mut bounds = [vec![0; ends.len()], ends];
        (bounds[0][self.axis], bounds[1][self.axis]) = (self.start, self.end);
        bounds.into_iter().fold(Call::on("slice", 1), Call::arg)
    }

    fn method(&self, types: &Signature) -> Moves {
        if types.inputs[0] == types.outputs[0] {
            return Moves::View;
        }
        Moves::of_cuts(&types.inputs[0], self.axis, [self.start].into_iter())
    }

    /// Beside two tiles, the kernel keeps a counter for each dimension.
    fn check(&self, types: &Signature) -> Result<u64, String> {
        l1::buffers_end(2 * types.inputs[0].format.tile_bytes() + 4 * types.inputs[0].shape.len())
    }

    fn keeps_blocks(&self, types: &Signature) -> bool {
        self.axis + 1 < types.inputs[0].shape.len() || self.start.is_multiple_of(BLOCK)
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].sliced(self.axis, self.start, self.end)?])
    }
}
