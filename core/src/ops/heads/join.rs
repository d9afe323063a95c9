//! `nlp_concat_heads`: `[batch, heads, seq, head_dim]` as `[batch, 1, seq, heads x head_dim]`.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::hardware::{Card, Grid, Memory, Placement, ShardSpec, Spec, l1, tiles};
use crate::ops::cost::{Regime, Work};
use crate::ops::movement::{moved_back, moved_exactly, whole_tiles};
use crate::ops::{Call, Exact, Held, Inputs, Matrix, Operation, Signature, Takes};
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConcatHeads {}

pub fn joined(inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let (x, heads) = (inputs[0], inputs[0].shape()[1]);
    let shape = [x.shape()[0], 1, x.rows(), heads * x.cols()];
    Ok(vec![x.permuted(&[0, 2, 1, 3])?.reshape(shape)?])
}

impl Operation for ConcatHeads {
    fn name(&self) -> &'static str {
        "nlp_concat_heads"
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    /// A core joins the heads of its own shard.
    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let [batch, heads, seq, head_dim] = inputs[0].shape[..] else {
            bail!("{:?} is not [batch, heads, seq, head_dim]", inputs[0].shape)
        };
        let memory = inputs[0].memory.shard.map_or(inputs[0].memory, |shard| {
            let shape = [tiles(seq), shard.shape[0] / tiles(seq) * shard.shape[1]];
            Memory {
                placement: Placement::L1BlockSharded,
                shard: Some(ShardSpec { shape, ..shard }),
            }
        });
        Ok(vec![inputs[0].reshaped([batch, 1, seq, heads * head_dim]).placed(memory)])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        types.placing(Call::on("experimental.nlp_concat_heads", 1))
    }

    /// The kernel holds two tile rows of all heads, unless it works within shards.
    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        types.refuse_bfp4()?;
        if types.inputs[0].shape[1] > 1 {
            whole_tiles(types.inputs[0].cols())?;
        }
        let joined = &types.outputs[0];
        let rows = if joined.memory.placement.is_sharded() { 0 } else { 2 };
        l1::buffers_end(rows * tiles(joined.cols()) * joined.format.tile_bytes())
            .map_err(|reason| format!("joining the heads: {reason}"))
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let [width, head] = [&types.outputs[0], &types.inputs[0]].map(|spec| tiles(spec.cols()));
        Some(Work::heads(types, width, head, grid).us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(Regime::copy(types).with(true, "heads"))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let is_garbled =
            types.inputs[0].shape[1] > 1 && whole_tiles(types.inputs[0].cols()).is_err();
        is_garbled.then(|| "joining heads that are not whole tiles".into())
    }

    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        joined(&[&inputs[0]])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        moved_exactly(types, inputs, joined)
    }

    fn backward(&self, types: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        moved_back(types, at, joined)
    }
}
