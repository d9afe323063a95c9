//! `ttnn.full_like`: one value, in a tensor like the input.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Call, Exact, Held, Inputs, Matrix, Operation, Scalar, Signature, Takes};
use crate::hardware::{Grid, Spec};
use crate::tensix::formats;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub value: Scalar,
}

impl Operation for Fill {
    fn name(&self) -> &'static str {
        "full_like"
    }

    fn takes(&self) -> Takes {
        Takes { shards: false, rows: true, integers: true }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(vec![inputs[0].clone()])
    }

    fn call(&self, _: &Signature, _: Grid) -> Call {
        Call::on("full_like", 1).arg(self.value.0)
    }

    fn knows_l1(&self, _: &Signature) -> bool {
        false
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let Spec { format, row_major, .. } = types.outputs[0];
        // The host makes a row-major tensor, and a kernel a tiled one.
        let narrowed = if row_major { formats::rounded } else { formats::truncated };
        let value = narrowed(self.value.0 as f32, format);
        Ok(vec![formats::packed_rows(inputs[0].shape(), format, |_, row| row.fill(value))])
    }

    fn reference(&self, types: &Signature, _: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![Matrix::from_elem(types.outputs[0].stacked(), self.value.0)])
    }

    fn backward(&self, _: &Signature, _: &Inputs<Exact>, _: &[Matrix]) -> Result<Vec<Matrix>> {
        Ok(Vec::new())
    }
}
