//! `nlp_concat_heads_decode`: `[1, users, heads, head_dim]` as a row for each user. The result has at
//! least 32 rows. ttnn leaves those beyond the users unwritten; here they are zero.

use anyhow::{Result, bail, ensure};
use ndarray::s;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hardware::{Card, Grid, Placement, Spec, TILE, l1, tiles};
use crate::ops::cost::Work;
use crate::ops::decoding::{by_user, check_by_user, one_to_a_core};
use crate::ops::movement::whole_tiles;
use crate::ops::{Call, Exact, Held, Inputs, Matrix, Operation, Signature, Takes};
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConcatHeadsDecode {
    /// Any heads of the input beyond these are padding.
    pub heads: usize,
}

impl Operation for ConcatHeadsDecode {
    fn name(&self) -> &'static str {
        "nlp_concat_heads_decode"
    }

    fn defaults(x: &Spec) -> Value {
        json!({"heads": x.matrices()[1]})
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    fn typical_inputs(&self, x: &Spec) -> Vec<Spec> {
        vec![x.clone().placed(by_user(x))]
    }

    /// Each head's columns lie on a core of their own.
    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let [1, users @ ..=TILE, heads, width] = inputs[0].shape[..] else {
            bail!(
                "it takes [1, users, heads, head_dim] with at most {TILE} users, not {:?}",
                inputs[0].shape
            )
        };
        ensure!((1..=heads).contains(&self.heads), "x has {heads} heads, not {}", self.heads);
        whole_tiles(width).map_err(anyhow::Error::msg)?;
        let memory = one_to_a_core(Placement::L1WidthSharded, self.heads, [users, width]);
        Ok(vec![inputs[0].reshaped([1, 1, TILE, self.heads * width]).placed(memory)])
    }

    fn call(&self, _: &Signature, _: Grid) -> Call {
        Call::on("experimental.nlp_concat_heads_decode", 1).with("num_heads", self.heads)
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        check_by_user(&types.inputs[0])?;
        l1::buffers_end(0)
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (x, [users, _, width]) = (&types.inputs[0], types.inputs[0].matrices());
        Some(Work::gather(x, [self.heads, users * tiles(width)], 3.0, grid).us(card))
    }

    fn unknown_rows(&self, types: &Signature, _: &Inputs<Held>) -> Vec<usize> {
        (types.inputs[0].shape[1]..TILE).collect()
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let (x, mut result) = (&inputs[0], Tensor::zeros(types.outputs[0].shape.clone()));
        let width = result.cols();
        for (user, row) in result.data_mut().chunks_mut(width).take(x.batch()).enumerate() {
            row.copy_from_slice(&x.matrix(user)[..width]);
        }
        Ok(vec![result])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let [users, heads, width] = types.inputs[0].matrices();
        let (x, mut result) = (inputs[0].matrix(), Matrix::zeros(types.outputs[0].stacked()));
        let by_user = x.to_shape((users, heads * width))?;
        result.slice_mut(s![..users, ..]).assign(&by_user.slice(s![.., ..self.heads * width]));
        Ok(vec![result])
    }
}
