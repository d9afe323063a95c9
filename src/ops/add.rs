//! `ttnn.add` of two tensors of one shape.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Exact, Held, Inputs, Matrix, Operation, Roles, Signature};
use crate::hardware::Spec;
use crate::tensix;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Add {}

impl Operation for Add {
    fn name(&self) -> &'static str {
        "add"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["a", "b"], optional: &[] }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (a, b) = (&inputs[0], &inputs[1]);
        ensure!(a.matrices() == b.matrices(), "the shapes {:?} and {:?} differ", a.shape, b.shape);
        Ok(vec![a.clone()])
    }

    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>) -> Result<Vec<Tensor>> {
        Ok(vec![tensix::ops::add(&inputs[0], &inputs[1])?])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![&inputs[0].matrix() + &inputs[1].matrix()])
    }

    fn backward(&self, _: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        Ok(vec![at[0].clone(); 2])
    }
}
