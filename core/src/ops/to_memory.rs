//! `ttnn.to_memory_config`: the same values in another place.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::matmul::shards_hold;
use super::{Call, Exact, Held, Inputs, Matrix, Operation, Regime, Signature, Takes, Work};
use crate::hardware::rule::require;
use crate::hardware::{Card, Grid, Memory, P150_DRAM_GRID, Placement, Spec, l1};
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ToMemory {
    pub to: Memory,
}

/// The time of `ttnn.to_memory_config`. It is 0 where the tensor already lies as `to` says.
pub fn conversion_us(from: &Spec, to: Memory, grid: Grid, card: &Card) -> f64 {
    if from.memory == to {
        return 0.0;
    }
    Work::placing(from, &from.clone().placed(to), grid).us(card)
}

impl Operation for ToMemory {
    fn name(&self) -> &'static str {
        "to_memory_config"
    }

    fn takes(&self) -> Takes {
        Takes::ALL
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        self.to.check()?;
        Ok(vec![inputs[0].clone().placed(self.to)])
    }

    fn call(&self, _: &Signature, _: Grid) -> Call {
        Call::on("to_memory_config", 1).arg(self.to)
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        let Memory { placement, shard } = self.to;
        require!(shard.is_some() || !placement.is_sharded(), "{placement} needs a `shard`");
        shards_hold("values", &types.outputs[0], grid, P150_DRAM_GRID[0])?;
        let from = types.inputs[0].memory.placement;
        let in_cores = |placement: Placement| placement.is_sharded() && placement.is_in_l1();
        // A shard in L1 is its own buffer. One in DRAM is gathered in L1 first.
        let tiles = match shard {
            _ if self.shares_buffer(types) || in_cores(from) || in_cores(placement) => 0,
            Some(shard) if !from.is_sharded() => shard.shape[0] * shard.shape[1],
            Some(_) => 0,
            None => 2,
        };
        l1::buffers_end(tiles * types.inputs[0].format.tile_bytes())
    }

    fn shares_buffer(&self, types: &Signature) -> bool {
        types.inputs[0].memory == self.to
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        Some(conversion_us(&types.inputs[0], self.to, grid, card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        (!self.shares_buffer(types)).then(|| Regime::of("change of memory", types))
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
