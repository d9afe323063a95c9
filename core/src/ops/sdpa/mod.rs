//! `scaled_dot_product_attention` over `[batch, heads, seq, head_dim]`. It may be causal or take an
//! additive mask, and neighbouring heads may share their keys and values.

mod cost;
mod decode;

use anyhow::{Result, ensure};
use ndarray::{ArrayView2, Axis, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::exact::softmax;
use super::heads::joined;
use super::{Call, ConcatHeads, Exact, Held, Inputs, Matrix, Operation, Regime, Roles, Signature};
use crate::hardware::rule::require;
use crate::hardware::{Card, ComputeConfig, Grid, Spec, is_part_of, sdpa_config};
use crate::tensix::ops::{AttentionKernel, SdpaShape};
use crate::tensor::Tensor;

pub use decode::SdpaDecode;

/// The reference takes this many queries at a time, so that it never holds all of a head's scores.
const QUERY_BAND: usize = 64;

/// Chunk sizes are in rows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sdpa {
    pub scale: f64,
    pub q_chunk: usize,
    pub k_chunk: usize,
    #[serde(flatten, serialize_with = "ComputeConfig::in_full")]
    pub compute: ComputeConfig,
    #[serde(default)]
    pub is_causal: bool,
    #[serde(default)]
    pub exp_approx_mode: bool,
    /// Without this, it takes the device's whole grid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grid: Option<Grid>,
    /// It writes the heads side by side, as `nlp_concat_heads` would.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub output_concat_heads: bool,
}

/// One head's place in the stacked rows of each input.
struct ExactHead<'a> {
    types: &'a Signature,
    inputs: &'a Inputs<Exact>,
    /// Counted over the whole batch.
    index: usize,
}

impl ExactHead<'_> {
    /// The first row of the keys and values that the head shares with its group, and their count.
    fn keys(&self) -> (usize, usize) {
        let [q, k] = [0, 1].map(|role| &self.types.inputs[role].shape);
        (self.index / (q[1] / k[1]) * k[2], k[2])
    }

    /// The softmax weights of the queries `q`, which start at the head's row `first`.
    fn weights(&self, op: &Sdpa, q: ArrayView2<f64>, k: ArrayView2<f64>, first: usize) -> Matrix {
        let mut scores = q.dot(&k.t()) * op.scale;
        if let Some((mask, spec)) = self.inputs.optional(3).zip(self.types.inputs.optional(3)) {
            let (heads, shape) = (self.types.inputs[0].shape[1], &spec.shape);
            let matrix = self.index / heads % shape[0] * shape[1] + self.index % shape[1];
            scores += &mask.rows(matrix * shape[2] + first, q.nrows()).slice(s![.., ..k.nrows()]);
        }
        for (query, mut row) in (first..).zip(scores.rows_mut()) {
            if op.is_causal {
                row.slice_mut(s![(query + 1).min(k.nrows())..]).fill(f64::NEG_INFINITY);
            }
            softmax(row);
        }
        scores
    }
}

impl Sdpa {
    /// Attention that is not causal, on the whole grid, with the exact exponential.
    pub fn new(scale: f64, [q_chunk, k_chunk]: [usize; 2], compute: ComputeConfig) -> Self {
        Self {
            scale,
            q_chunk,
            k_chunk,
            compute,
            is_causal: false,
            exp_approx_mode: false,
            grid: None,
            output_concat_heads: false,
        }
    }

    /// The types of the `nlp_concat_heads` whose work it takes over, if it does.
    fn joining(&self, types: &Signature) -> Option<Signature> {
        let by_head = || Inputs(vec![Some(types.inputs[0].clone())]);
        self.output_concat_heads.then(|| Signature::new(by_head(), types.outputs.clone()))
    }

    fn kernel(&self, inputs: &Inputs<Spec>) -> Result<(AttentionKernel, SdpaShape)> {
        let [q, k, v] = [0, 1, 2].map(|role| &inputs[role]);
        let mask = inputs.optional(3).map(|mask| &mask.shape[..]);
        ensure!(k.format == v.format, "the keys are {} and the values {}", k.format, v.format);
        let kernel = AttentionKernel {
            scale: self.scale as f32,
            q_chunk: self.q_chunk,
            k_chunk: self.k_chunk,
            compute: self.compute,
            causal: self.is_causal,
            exp_approx: self.exp_approx_mode,
            q_dtype: q.dtype()?,
            kv_dtype: k.dtype()?,
            mask_dtype: inputs.optional(3).map(Spec::dtype).transpose()?.unwrap_or_default(),
        };
        Ok((kernel, SdpaShape::of(&q.shape, &k.shape, &v.shape, mask)?))
    }
}

impl Operation for Sdpa {
    fn name(&self) -> &'static str {
        "scaled_dot_product_attention"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["q", "k", "v"], optional: &["mask"] }
    }

    fn defaults(q: &Spec) -> Value {
        json!({
            "scale": (q.cols() as f64).powf(-0.5), "q_chunk": 32, "k_chunk": 32,
            "fidelity": "HiFi2", "fp32_acc": false, "math_approx_mode": true,
        })
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        self.kernel(inputs)?;
        if self.output_concat_heads {
            ConcatHeads {}.outputs(inputs)
        } else {
            Ok(vec![inputs[0].clone()])
        }
    }

    fn call(&self, types: &Signature, grid: Grid) -> Call {
        let chunks = [self.q_chunk, self.k_chunk];
        let config = sdpa_config(self.grid.unwrap_or(grid), chunks, self.exp_approx_mode);
        let call = Call::on("transformer.scaled_dot_product_attention", 3)
            .with_some("attn_mask", types.input(3))
            .with("is_causal", self.is_causal)
            .with("scale", self.scale)
            .with_some("output_concat_heads", self.output_concat_heads.then_some(true))
            .with("program_config", config);
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        let (kernel, shape) = self.kernel(&types.inputs).map_err(|error| error.to_string())?;
        require!(
            types.inputs.optional(3).is_none_or(|mask| !mask.memory.placement.is_in_l1()),
            "the mask must be in DRAM"
        );
        let own = self.grid.unwrap_or(grid);
        require!(is_part_of(own, grid), "its grid {own:?} is no part of the device's {grid:?}");
        kernel.check(&shape, Some(own))
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        Some(self.work(types, self.grid.unwrap_or(grid), card).us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(self.settings(types))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let (kernel, shape) = self.kernel(&types.inputs).ok()?;
        kernel.unverified(&shape)
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let (mask, (kernel, _)) = (inputs.tensor(3), self.kernel(&types.inputs)?);
        let by_head = kernel.compute(&inputs[0], &inputs[1], &inputs[2], mask)?;
        if self.output_concat_heads { joined(&[&by_head]) } else { Ok(vec![by_head]) }
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let queries = types.inputs[0].shape[2];
        let mut result = Matrix::zeros(types.inputs[0].stacked());
        let heads: Vec<_> = result.axis_chunks_iter_mut(Axis(0), queries).enumerate().collect();
        heads.into_par_iter().for_each(|(index, mut rows)| {
            let head = ExactHead { types, inputs, index };
            let (first_key, keys) = head.keys();
            let [k, v] = [1, 2].map(|role| inputs[role].rows(first_key, keys));
            let bands = rows.axis_chunks_iter_mut(Axis(0), QUERY_BAND);
            for (first, mut band) in (0..).step_by(QUERY_BAND).zip(bands) {
                let q = inputs[0].rows(index * queries + first, band.nrows());
                let seen =
                    s![..if self.is_causal { keys.min(first + band.nrows()) } else { keys }, ..];
                band.assign(
                    &head.weights(self, q.view(), k.slice(seen), first).dot(&v.slice(seen)),
                );
            }
        });
        let Some(joining) = self.joining(types) else { return Ok(vec![result]) };
        ConcatHeads {}.reference(&joining, &Inputs(vec![Some(Exact::Computed(result.into()))]))
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let [heads, queries, _] = types.inputs[0].matrices();
        let by_head = self.joining(types).map(|own| ConcatHeads {}.backward(&own, inputs, at));
        let by_head = by_head.transpose()?;
        let at = by_head.as_deref().unwrap_or(at);
        let of_head = |index: usize| {
            let head = ExactHead { types, inputs, index };
            let ((first_key, keys), first) = (head.keys(), index * queries);
            let [k, v] = [1, 2].map(|role| inputs[role].rows(first_key, keys));
            let (q, at_head) =
                (inputs[0].rows(first, queries), at[0].slice(s![first..first + queries, ..]));
            let weights = head.weights(self, q.view(), k.view(), 0);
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
