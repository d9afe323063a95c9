//! `scaled_dot_product_attention` over `[batch, heads, seq, head_dim]`, with an additive mask.

use anyhow::{Context, Result};
use ndarray::{ArrayView2, Axis, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::matmul::predict_sdpa_us;
use super::{Exact, Held, Inputs, Matrix, Operation, Roles, Signature};
use crate::hardware::{Card, ComputeConfig, DType, Grid, SdpaConfig, Spec};
use crate::tensix::ops::{SdpaShape, sdpa, unverified_sdpa};
use crate::tensor::Tensor;

/// The reference takes this many queries at a time, so that it never holds all of a head's scores.
const QUERY_BAND: usize = 64;

/// Chunk sizes are in rows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sdpa {
    pub scale: f64,
    pub q_chunk: usize,
    pub k_chunk: usize,
    #[serde(flatten)]
    pub compute: ComputeConfig,
}

/// The sizes of a call, and the dtype of its keys and values.
fn sizes(inputs: &Inputs<Spec>) -> Result<(SdpaShape, DType)> {
    let [q, k, v] = [0, 1, 2].map(|role| inputs[role].shape.as_slice());
    let shape = SdpaShape::of_shapes(q, k, v, inputs.optional(3).map(|mask| &mask.shape[..]))?;
    Ok((shape, inputs[1].format.dtype().context("keys and values cannot be fp32")?))
}

/// One head's place in the stacked rows of each input.
struct Head<'a> {
    types: &'a Signature,
    inputs: &'a Inputs<Exact>,
    /// Counted over the whole batch.
    index: usize,
}

impl Head<'_> {
    /// The first row of the keys and values that the head shares with its group, and their count.
    fn keys(&self) -> (usize, usize) {
        let [q, k] = [0, 1].map(|role| &self.types.inputs[role].shape);
        (self.index / (q[1] / k[1]) * k[2], k[2])
    }

    /// The softmax weights of the queries `q`, which start at the head's row `first`.
    fn weights(&self, scale: f64, q: ArrayView2<f64>, k: ArrayView2<f64>, first: usize) -> Matrix {
        let mut scores = q.dot(&k.t()) * scale;
        if let Some((mask, spec)) = self.inputs.optional(3).zip(self.types.inputs.optional(3)) {
            let (heads, shape) = (self.types.inputs[0].shape[1], &spec.shape);
            let matrix = self.index / heads % shape[0] * shape[1] + self.index % shape[1];
            scores += &mask.rows(matrix * shape[2] + first, q.nrows());
        }
        for mut row in scores.rows_mut() {
            let largest = row.fold(f64::NEG_INFINITY, |largest, &score| largest.max(score));
            row.mapv_inplace(|score| (score - largest).exp());
            row /= row.sum();
        }
        scores
    }
}

impl Sdpa {
    pub fn config(&self) -> SdpaConfig {
        let Self { scale, q_chunk, k_chunk, compute } = *self;
        SdpaConfig { scale: scale as f32, q_chunk, k_chunk, compute }
    }
}

impl From<SdpaConfig> for Sdpa {
    fn from(SdpaConfig { scale, q_chunk, k_chunk, compute }: SdpaConfig) -> Self {
        Self { scale: scale.into(), q_chunk, k_chunk, compute }
    }
}

impl Operation for Sdpa {
    fn name(&self) -> &'static str {
        "scaled_dot_product_attention"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["q", "k", "v"], optional: &["mask"] }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        sizes(inputs).map(|_| vec![inputs[0].clone()])
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        let (shape, kv_dtype) = sizes(&types.inputs).map_err(|error| error.to_string())?;
        shape.check(kv_dtype, &self.config(), Some(grid))
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (SdpaShape { heads, queries, keys, head_dim, .. }, kv) = sizes(&types.inputs).ok()?;
        Some(predict_sdpa_us(heads, queries, keys, head_dim, kv, &self.config(), grid, card))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        unverified_sdpa(&sizes(&types.inputs).ok()?.0, &self.config())
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>) -> Result<Vec<Tensor>> {
        let (mask, (_, kv_dtype)) = (inputs.optional(3).map(|mask| &**mask), sizes(&types.inputs)?);
        Ok(vec![sdpa(&inputs[0], &inputs[1], &inputs[2], mask, kv_dtype, &self.config())?])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let queries = types.inputs[0].shape[2];
        let mut result = Matrix::zeros(types.outputs[0].stacked());
        let heads: Vec<_> = result.axis_chunks_iter_mut(Axis(0), queries).enumerate().collect();
        heads.into_par_iter().for_each(|(index, mut rows)| {
            let head = Head { types, inputs, index };
            let (first_key, keys) = head.keys();
            let [k, v] = [1, 2].map(|role| inputs[role].rows(first_key, keys));
            let bands = rows.axis_chunks_iter_mut(Axis(0), QUERY_BAND);
            for (first, mut band) in (0..).step_by(QUERY_BAND).zip(bands) {
                let q = inputs[0].rows(index * queries + first, band.nrows());
                band.assign(&head.weights(self.scale, q.view(), k.view(), first).dot(&v));
            }
        });
        Ok(vec![result])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let [heads, queries, _] = types.inputs[0].matrices();
        let of_head = |index: usize| {
            let head = Head { types, inputs, index };
            let ((first_key, keys), first) = (head.keys(), index * queries);
            let [k, v] = [1, 2].map(|role| inputs[role].rows(first_key, keys));
            let (q, at_head) =
                (inputs[0].rows(first, queries), at[0].slice(s![first..first + queries, ..]));
            let weights = head.weights(self.scale, q.view(), k.view(), 0);
            let at_weights = at_head.dot(&v.t());
            let common = (&at_weights * &weights).sum_axis(Axis(1)).insert_axis(Axis(1));
            let at_scores = (at_weights - common) * &weights * self.scale;
            let (at_k, at_v) = (at_scores.t().dot(&q), weights.t().dot(&at_head));
            [(first, at_scores.dot(&k)), (first_key, at_k), (first_key, at_v)]
        };
        let mut gradients = [0, 1, 2].map(|role| Matrix::zeros(types.inputs[role].stacked()));
        for parts in (0..heads).into_par_iter().map(of_head).collect::<Vec<_>>() {
            for (gradient, (first, part)) in gradients.iter_mut().zip(parts) {
                gradient.slice_mut(s![first..first + part.nrows(), ..]).scaled_add(1.0, &part);
            }
        }
        Ok(gradients.into())
    }
}
