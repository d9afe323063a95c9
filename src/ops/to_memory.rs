//! `ttnn.to_memory_config`: the same values in another place.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::matmul::conversion_us;
use super::{Exact, Held, Inputs, Matrix, Operation, Signature};
use crate::hardware::{Card, Grid, Memory, Spec};
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToMemory {
    pub to: Memory,
}

impl Operation for ToMemory {
    fn name(&self) -> &'static str {
        "to_memory_config"
    }

    fn takes_shards(&self) -> bool {
        true
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(vec![inputs[0].clone().placed(self.to)])
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        Some(conversion_us(&types.inputs[0], self.to, grid, card))
    }

    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::clone(&inputs[0])])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![inputs[0].matrix().into_owned()])
    }

    fn backward(&self, _: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        Ok(at.to_vec())
    }
}
