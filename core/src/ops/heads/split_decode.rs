//! `nlp_create_qkv_heads_decode`: a row of q, k and v for each user, in `[1, 1, users, *]`, as three
//! tensors of `[1, users, heads, head_dim]`. Each user's heads lie on a core of their own.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::hardware::rule::require;
use crate::hardware::{Card, DType, Grid, Spec, TILE, l1, tiles};
use crate::ops::cost::{Regime, Work};
use crate::ops::decoding::by_user;
use crate::ops::movement::{moved_exactly, whole_tiles};
use crate::ops::{Call, Exact, Held, Inputs, Matrix, Operation, Signature, Takes};
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QkvHeadsDecode {
    pub heads: usize,
    /// Without this, there are as many heads of keys and of values as of queries.
    #[serde(default)]
    pub kv_heads: Option<usize>,
}

fn split(types: &Signature, fused: &Tensor) -> Result<Vec<Tensor>> {
    let mut end = 0;
    let part = |spec: &Spec| {
        let start = end;
        end += spec.shape[2] * spec.cols();
        fused.sliced(3, start, end)?.reshape(spec.shape.clone())
    };
    types.outputs.iter().map(part).collect()
}

impl Operation for QkvHeadsDecode {
    fn name(&self) -> &'static str {
        "nlp_create_qkv_heads_decode"
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let [1, 1, users @ ..=TILE, cols] = inputs[0].shape[..] else {
            bail!(
                "it takes [1, 1, users, width] with at most {TILE} users, not {:?}",
                inputs[0].shape
            )
        };
        let kv_heads = self.kv_heads.unwrap_or(self.heads);
        ensure!(
            (1..=self.heads).contains(&kv_heads)
                && self.heads <= cols
                && cols.is_multiple_of(self.heads + 2 * kv_heads),
            "{cols} columns are not {:?} heads of one size",
            [self.heads, kv_heads, kv_heads]
        );
        let size = cols / (self.heads + 2 * kv_heads);
        whole_tiles(size).map_err(anyhow::Error::msg)?;
        let part = |heads| {
            let spec = inputs[0].reshaped([1, users, heads, size]);
            spec.clone().placed(by_user(&spec))
        };
        Ok([self.heads, kv_heads, kv_heads].map(part).into())
    }

    fn call(&self, _: &Signature, _: Grid) -> Call {
        Call::on("experimental.nlp_create_qkv_heads_decode", 1)
            .with("num_heads", self.heads)
            .with("num_kv_heads", self.kv_heads)
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        let format = types.inputs[0].format;
        require!(
            matches!(format, DType::Bf16 | DType::Fp32),
            "it takes bf16 or fp32, not {format}"
        );
        l1::buffers_end(0)
    }

    /// A read from DRAM passes through a small buffer.
    fn knows_l1(&self, types: &Signature) -> bool {
        types.inputs[0].memory.placement.is_in_l1()
    }

    /// Each user's core waits for every head, unless it reads from shards.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (x, users) = (&types.inputs[0], types.outputs[0].shape[1]);
        let heads = x.cols() as f64 / types.outputs[0].cols() as f64;
        let waits = match x.memory.placement {
            placement if placement.is_sharded() => 1.0,
            // Rows in DRAM are aligned through a buffer.
            placement => heads * if placement.is_in_l1() { 1.0 } else { 1.3 },
        };
        Some(Work::gather(x, [users, tiles(x.cols())], waits, grid).us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let regime = Regime::new(self.name(), types.inputs.present(), &types.outputs[0]);
        Some(regime.sized("width", types.inputs[0].cols()))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        split(types, &inputs[0])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        moved_exactly(types, inputs, |inputs| split(types, inputs[0]))
    }
}
