//! `ttnn.rdiv`: a number divided by a tensor, which is what Python's `/` calls for that.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    Activate, Call, Exact, Held, Inputs, Matrix, Operation, Scalar, Signature, Takes, mapped,
};
use crate::hardware::{Activation, Card, Grid, Spec};
use crate::tensix::ops::divide_number;
use crate::tensor::Tensor;

/// Its work is that of this function, and one product.
const RECIPROCAL: Activate = Activate { function: Activation::Reciprocal };

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rdiv {
    pub scalar: Scalar,
}

impl Operation for Rdiv {
    fn name(&self) -> &'static str {
        "rdiv"
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        RECIPROCAL.outputs(inputs)
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        types.placing(Call::on("rdiv", 1).arg(self.scalar.0))
    }

    fn knows_l1(&self, types: &Signature) -> bool {
        RECIPROCAL.knows_l1(types)
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        RECIPROCAL.predict_us(types, grid, card)
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        Ok(vec![divide_number(self.scalar.0 as f32, &inputs[0], types.inputs[0].format)])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![mapped(inputs[0].matrix().into_owned(), |x| self.scalar.0 / x)])
    }
}
