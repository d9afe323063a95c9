//! `ttnn.gelu` in its tanh form.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Exact, Held, Inputs, Matrix, Operation, Signature};
use crate::hardware::Spec;
use crate::tensix;
use crate::tensor::Tensor;

/// √(2/π), and the factor of the cubic term.
const SCALE: f64 = 0.797_884_560_802_865_4;
const CUBIC: f64 = 0.044_715;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GeluTanh {}

fn tanh(x: f64) -> f64 {
    (SCALE * (x + CUBIC * x * x * x)).tanh()
}

impl Operation for GeluTanh {
    fn name(&self) -> &'static str {
        "gelu"
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(vec![inputs[0].clone()])
    }

    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>) -> Result<Vec<Tensor>> {
        Ok(vec![tensix::ops::gelu_tanh(&inputs[0])?])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![inputs[0].matrix().mapv(|x| 0.5 * x * (1.0 + tanh(x)))])
    }

    fn backward(
        &self,
        _: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let slope = |x: f64| {
            let (tanh, inner_slope) = (tanh(x), SCALE * (1.0 + 3.0 * CUBIC * x * x));
            0.5 * (1.0 + tanh + x * (1.0 - tanh * tanh) * inner_slope)
        };
        Ok(vec![inputs[0].matrix().mapv(slope) * &at[0]])
    }
}
