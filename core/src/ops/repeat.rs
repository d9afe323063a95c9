//! `ttnn.repeat`: the whole tensor, so many times along each dimension.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::cost::Jobs;
use super::movement::{Movement, Moves};
use super::{Call, Inputs, Signature};
use crate::hardware::{Card, Grid, Spec, TILE};
use crate::tensix::formats::BLOCK;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repeat {
    pub times: Vec<usize>,
}

impl Movement for Repeat {
    const NAME: &str = "repeat";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let own = &inputs[0].shape;
        ensure!(
            self.times.len() == own.len(),
            "`times` needs a count for each dimension of {own:?}"
        );
        let shape = Vec::from_iter(
            own.iter().zip(&self.times).map(|(size, &times)| size.saturating_mul(times)),
        );
        Spec::check_shape(&shape)?;
        Ok(vec![shape])
    }

    fn call(&self, _: &Signature) -> Call {
        Call::on("repeat", 1).arg(self.times.clone())
    }

    fn method(&self, _: &Signature) -> Moves {
        Moves::Rows
    }

    /// The core that reads a row-major row writes all its copies.
    fn moving_us(&self, types: &Signature, grid: Grid, card: &Card) -> f64 {
        let (x, out) = (&types.inputs[0], &types.outputs[0]);
        let mut work = self.method(types).work(types, grid, card);
        if x.row_major {
            let (rows, copies) = (x.stacked().0 as f64, out.values() as f64 / x.values() as f64);
            work.writes[0].core_pieces = Jobs::new(rows, grid).rounds * copies;
        }
        work.us(card)
    }

    fn untiles(&self, types: &Signature) -> bool {
        let mut sides = self.times.iter().zip(&types.inputs[0].shape).rev().take(2);
        sides.any(|(&times, size)| times > 1 && !size.is_multiple_of(TILE))
    }

    fn keeps_blocks(&self, types: &Signature) -> bool {
        self.times.last() == Some(&1) || types.inputs[0].cols().is_multiple_of(BLOCK)
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let mut axes = self.times.iter().enumerate().filter(|&(_, &times)| times > 1);
        let along = |x: Tensor, (axis, &times)| Tensor::concat(&vec![&x; times], axis);
        Ok(vec![axes.try_fold(inputs[0].clone(), along)?])
    }
}
