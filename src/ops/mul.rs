//! `ttnn.mul`. The second tensor has the shape of the first, or is one row that meets every row.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature};
use crate::hardware::{DType, Grid, Spec};
use crate::tensix::ops::product;
use crate::tensor::Tensor;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Mul {
    /// Without this, the result has the format of `a`.
    #[serde(default)]
    pub out_dtype: Option<DType>,
}

impl Operation for Mul {
    fn name(&self) -> &'static str {
        "mul"
    }

    fn roles(&self) -> Roles {
        Roles::A_AND_B
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        inputs.of_binary_operation(self.out_dtype)
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        types.placing(Call::on("mul", 2).with("dtype", types.outputs[0].format))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let formats = [0, 1].map(|role| types.inputs[role].format);
        Ok(vec![product(&inputs[0], &inputs[1], formats, types.outputs[0].format)?])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![&inputs[0].matrix() * &inputs[1].matrix()])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let operands = if types.inputs.is_elementwise() { 2 } else { 1 };
        Ok((0..operands).map(|role| &at[0] * &inputs[1 - role].matrix()).collect())
    }
}
