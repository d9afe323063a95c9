//! `ttnn.concat`: any number of tensors that differ only along one axis, joined.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::movement::{Movement, Moves};
use super::{Call, Inputs, Signature};
use crate::hardware::Spec;
use crate::tensix::formats::BLOCK;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Concat {
    pub axis: usize,
}

impl Movement for Concat {
    const NAME: &str = "concat";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let axis = self.axis;
        let others =
            |spec: &Spec| Some([spec.shape.get(..axis)?, spec.shape.get(axis + 1..)?].concat());
        ensure!(
            inputs
                .present()
                .all(|part| others(part).is_some() && others(part) == others(&inputs[0])),
            "the tensors cannot be joined along dimension {axis}"
        );
        ensure!(
            inputs.present().all(|part| part.format == inputs[0].format),
            "the tensors must have the same dtype"
        );
        let mut shape = inputs[0].shape.clone();
        shape[axis] = inputs.present().map(|part| part.shape[axis]).sum();
        Ok(vec![shape])
    }

    fn call(&self, types: &Signature) -> Call {
        let parts = Vec::from_iter((0..types.inputs.0.len()).filter_map(|role| types.input(role)));
        types.placing(Call::new("concat").arg(parts).with("dim", self.axis))
    }

    fn method(&self, types: &Signature) -> Moves {
        if types.inputs.present().count() == 1 {
            return Moves::View;
        }
        let sizes = types.inputs.present().map(|part| part.shape[self.axis]);
        Moves::of_cuts(&types.inputs[0], self.axis, sizes)
    }

    fn keeps_blocks(&self, types: &Signature) -> bool {
        let is_whole = |part: &Spec| part.cols().is_multiple_of(BLOCK);
        self.axis + 1 < types.inputs[0].shape.len() || types.inputs.present().all(is_whole)
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::concat(inputs, self.axis)?])
    }
}
