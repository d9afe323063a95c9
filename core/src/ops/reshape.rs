//! `ttnn.reshape`: the same values in another shape.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::movement::{Movement, Moves};
use super::{Call, Inputs, Signature};
use crate::hardware::{Spec, TILE};
use crate::tensix::formats::BLOCK;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reshape {
    pub shape: Vec<usize>,
}

impl Movement for Reshape {
    const NAME: &str = "reshape";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let (from, to) = (&inputs[0].shape, &self.shape);
        let count = |shape: &[usize]| shape.iter().try_fold(1usize, |n, &size| n.checked_mul(size));
        ensure!(count(from) == count(to), "{from:?} cannot be reshaped to {to:?}");
        Ok(vec![to.clone()])
    }

    fn call(&self, _: &Signature) -> Call {
        Call::on("reshape", 1).arg(self.shape.clone())
    }

    fn method(&self, types: &Signature) -> Moves {
        let ([_, rows, cols], [_, new_rows, new_cols]) =
            (types.inputs[0].matrices(), types.outputs[0].matrices());
        let same_padding =
            rows == new_rows || rows.is_multiple_of(TILE) && new_rows.is_multiple_of(TILE);
        if cols == new_cols && same_padding { Moves::View } else { Moves::Rows }
    }

    fn keeps_blocks(&self, types: &Signature) -> bool {
        let widths = [&types.inputs[0], &types.outputs[0]].map(Spec::cols);
        widths[0] == widths[1] || widths.iter().all(|width| width.is_multiple_of(BLOCK))
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].clone().reshape(self.shape.clone())?])
    }
}
