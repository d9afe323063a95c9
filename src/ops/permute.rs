//! `ttnn.permute`: dimension `i` of the result is `order[i]` of the input.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::movement::{Method, Movement};
use super::{Inputs, Signature};
use crate::hardware::Spec;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permute {
    pub order: Vec<usize>,
}

impl Movement for Permute {
    const NAME: &str = "permute";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let (shape, order) = (&inputs[0].shape, &self.order);
        ensure!(
            order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of the dimensions of {shape:?}"
        );
        Ok(vec![order.iter().map(|&axis| shape[axis]).collect()])
    }

    fn method(&self, types: &Signature) -> Method {
        // Tiles stay whole, or are only transposed, if the last two dimensions stay last.
        let leading = types.inputs[0].shape.len().saturating_sub(2);
        let keeps_tiles = self.order[leading..].iter().all(|&axis| axis >= leading);
        if keeps_tiles { Method::Tiles } else { Method::Rows }
    }

    fn keeps_blocks(&self, _: &Signature) -> bool {
        self.order.last() == Some(&(self.order.len() - 1))
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].permuted(&self.order)?])
    }
}
