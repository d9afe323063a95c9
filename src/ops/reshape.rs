//! `ttnn.reshape`: the same values in another shape.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Inputs;
use super::movement::Movement;
use crate::hardware::Spec;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reshape {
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

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].clone().reshape(self.shape.clone())?])
    }
}
