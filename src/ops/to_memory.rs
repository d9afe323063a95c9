//! `ttnn.to_memory_config`: the same values in another place.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::matmul::{conversion_us, shards_hold};
use super::{Exact, Held, Inputs, Matrix, Operation, Signature};
use crate::hardware::{Card, Grid, MAX_DIMENSION, Memory, P150_DRAM_GRID, Spec};
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ToMemory {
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
        let Memory { placement, shard } = self.to;
        let mut sides = shard.iter().flat_map(|shard| shard.grid.into_iter().chain(shard.shape));
        ensure!(
            sides.all(|side| (1..=MAX_DIMENSION).contains(&side)),
            "each side of a shard's grid and shape must be from 1 to {MAX_DIMENSION}"
        );
        ensure!(shard.is_none() || placement.is_sharded(), "{placement} takes no `shard`");
        Ok(vec![inputs[0].clone().placed(self.to)])
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        if self.to.placement.is_sharded() && self.to.shard.is_none() {
            return Err(format!("{} needs a `shard`", self.to.placement));
        }
        shards_hold("values", &types.outputs[0], grid, P150_DRAM_GRID[0])?;
        types.streaming_buffers_end()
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
