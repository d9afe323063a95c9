//! `ttnn.clone`: a copy, perhaps in another dtype. The packer converts it, as it does in a move
//! between memories, and so it rounds otherwise than `typecast`.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Call, Exact, Held, Inputs, Matrix, Operation, Regime, Signature, Work};
use crate::hardware::{Card, DType, Grid, Spec};
use crate::tensix::formats;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CloneAs {
    pub dtype: DType,
}

impl Operation for CloneAs {
    fn name(&self) -> &'static str {
        "clone"
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(vec![Spec { format: self.dtype, ..inputs[0].clone() }])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        types.placing(Call::on("clone", 1).with("dtype", self.dtype))
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (x, out) = (&types.inputs[0], &types.outputs[0]);
        // A copy keeps its shards, which a profile states only for the result.
        let keeps_place = x.memory.placement == out.memory.placement;
        let x = x.clone().placed(if keeps_place { out.memory } else { x.memory });
        Some(Work::placing(&x, out, grid).us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(Regime::copy(types).with(self.dtype != types.inputs[0].format, "a conversion"))
    }

    fn knows_l1(&self, _: &Signature) -> bool {
        false
    }

    /// The unpacker drops the low half of an fp32 value that is to be narrowed.
    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        Ok(vec![formats::packed_rows(inputs[0].shape(), self.dtype, |index, row| {
            inputs[0].load_row(index, row);
            row.iter_mut().for_each(|value| *value = formats::truncated(*value, self.dtype));
        })])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![inputs[0].matrix().into_owned()])
    }

    fn backward(&self, _: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        Ok(at.to_vec())
    }
}
