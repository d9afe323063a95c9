//! `ttnn.softmax` along any dimension, and its forms that scale and mask the last one first.

use anyhow::{Context, Result, ensure};
use ndarray::{Array3, Axis};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cost::{Jobs, Regime, Work, product_cycles};
use super::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes};
use crate::hardware::rule::require;
use crate::hardware::{Card, ComputeConfig, DType, Fidelity, Grid, P150_GRID, Spec, tiles};
use crate::tensix::ops::{MaskKind, ScoreMask, SoftmaxKernel};
use crate::tensor::Tensor;

/// How many times longer a row's reciprocal and sums take in their exact forms.
const EXACT_ROW_FACTOR: f64 = 1.15;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Softmax {
    /// It may count from the end.
    pub dim: isize,
    pub numeric_stable: bool,
    #[serde(flatten, serialize_with = "ComputeConfig::in_full")]
    pub compute: ComputeConfig,
    /// ttnn is given no compute config. It then chooses `compute`, and keeps the scores in bf16.
    #[serde(default)]
    pub default_compute: bool,
    #[serde(default)]
    pub in_place: bool,
    /// This asks for the kernel that works on shards, and is the width of its subblocks in tiles.
    #[serde(default)]
    pub subblock_w: Option<usize>,
    /// The scores are multiplied by this before the mask is added.
    #[serde(default)]
    pub scale: Option<f64>,
    /// The mask has a row for each query, and not one for all.
    #[serde(default)]
    pub is_causal_mask: bool,
    /// All batches share one causal mask.
    #[serde(default)]
    pub is_shared_mask: bool,
}

impl Softmax {
    fn axis(&self, x: &Spec) -> usize {
        self.dim.rem_euclid(x.shape.len() as isize) as usize
    }

    fn kernel(&self, inputs: &Inputs<Spec>) -> SoftmaxKernel {
        let x = &inputs[0];
        let mask = |mask: &Spec| ScoreMask {
            scale: self.scale.unwrap_or(1.0) as f32,
            kind: match self.is_causal_mask {
                _ if self.is_shared_mask => MaskKind::CausalForAll,
                true if mask.memory.placement.is_sharded() && self.subblock_w.is_some() => {
                    MaskKind::Sharded
                }
                true => MaskKind::Causal,
                false if mask.row_major => MaskKind::RowMajor,
                false => MaskKind::Row,
            },
            shape: mask.shape.clone(),
            dtype: mask.format,
        };
        SoftmaxKernel {
            shape: x.shape.clone(),
            dtype: x.format,
            axis: self.axis(x),
            stable: self.numeric_stable,
            compute: self.compute,
            compute_is_stated: !self.default_compute,
            shard_height: self.subblock_w.and(x.memory.shard).map(|shard| shard.shape[0]),
            mask: inputs.optional(1).map(mask),
        }
    }

    /// The compute config that ttnn chooses.
    fn usual_compute(x: &Spec, on_shards: bool) -> ComputeConfig {
        let is_fp32 = x.format == DType::Fp32;
        let compute = ComputeConfig::new(Fidelity::HiFi4, is_fp32 || !on_shards);
        ComputeConfig { math_approx_mode: !is_fp32, ..compute }
    }

    /// The values of `x`, or its gradients, with the softmax's dimension in the middle of three.
    fn lines(&self, x: &Spec, values: &Matrix) -> Result<Array3<f64>> {
        let (before, rest) = x.shape.split_at(self.axis(x));
        let shape = (before.iter().product(), rest[0], rest[1..].iter().product());
        Ok(Array3::from_shape_vec(shape, values.iter().copied().collect())?)
    }

    /// The mask counts as its author means it, so that a row that ttnn reads wrongly shows as error.
    fn weights(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Array3<f64>> {
        let x = &types.inputs[0];
        let mut scores = inputs[0].matrix().into_owned() * self.scale.unwrap_or(1.0);
        if let Some((mask, spec)) = inputs.optional(1).zip(types.inputs.optional(1)) {
            let (values, [count, rows, _]) =
                (Vec::from_iter(mask.matrix().iter().copied()), x.matrices());
            let [masks, height, width] = match spec.matrices() {
                [masks, pieces, piece] if spec.row_major => [masks, 1, pieces * piece],
                sizes => sizes,
            };
            for (index, mut row) in scores.rows_mut().into_iter().enumerate() {
                let own_row =
                    if height == rows || self.is_causal_mask { index % rows % height } else { 0 };
                let start = (index / rows * masks / count * height + own_row) * width;
                row.iter_mut()
                    .zip(&values[start..][..width])
                    .for_each(|(score, mask)| *score += mask);
            }
        }
        let mut lines = self.lines(x, &scores)?;
        lines.lanes_mut(Axis(1)).into_iter().for_each(super::exact::softmax);
        Ok(lines)
    }
}

impl Operation for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["x"], optional: &["mask"] }
    }

    fn defaults(x: &Spec) -> Value {
        let ComputeConfig { fidelity, fp32_acc, math_approx_mode, .. } =
            Self::usual_compute(x, false);
        json!({
            "dim": -1, "numeric_stable": true,
            "fidelity": fidelity, "fp32_acc": fp32_acc, "math_approx_mode": math_approx_mode,
        })
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, rows: true, integers: false }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (x, mask) = (&inputs[0], inputs.optional(1));
        let rank = x.shape.len() as isize;
        ensure!((-rank..rank).contains(&self.dim), "{:?} has no dimension {}", x.shape, self.dim);
        ensure!(
            self.axis(x) + 1 == x.shape.len() || !(self.in_place || mask.is_some()),
            "with a mask, or in place, it takes only the last dimension"
        );
        ensure!(
            mask.is_some() || self.scale.is_none() && !self.is_causal_mask && !self.is_shared_mask,
            "`scale` and the kind of a mask need a mask"
        );
        ensure!(
            self.subblock_w.is_some() || !self.is_shared_mask,
            "a shared mask needs `subblock_w`"
        );
        if self.subblock_w.is_some() {
            let shard = x.memory.shard.filter(|_| self.in_place);
            let [_, width] =
                shard.context("`subblock_w` needs a sharded tensor, and `in_place`")?.shape;
            ensure!(width == tiles(x.cols()), "each shard must hold whole rows");
        }
        Ok(vec![Spec { row_major: false, ..x.clone() }])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = match (types.input(1), self.in_place) {
            (None, false) => Call::on("softmax", 1).arg(self.dim as i64),
            (None, true) => Call::on("softmax_in_place", 1),
            (Some(mask), in_place) => {
                let name = match in_place {
                    _ if self.is_shared_mask => "scale_causal_mask_hw_dims_softmax_in_place",
                    true => "scale_mask_softmax_in_place",
                    false => "scale_mask_softmax",
                };
                // ttnn takes no scale that f32 does not hold.
                let call =
                    Call::on(name, 1).arg(f64::from(self.scale.unwrap_or(1.0) as f32)).arg(mask);
                call.with_some(
                    "is_causal_mask",
                    (!self.is_shared_mask).then_some(self.is_causal_mask),
                )
            }
        };
        let config =
            self.subblock_w.zip(types.inputs[0].memory.shard).map(|(subblock_w, shard)| {
                shard.program_config("SoftmaxShardedMultiCoreProgramConfig", subblock_w)
            });
        let call = call
            .with_some("program_config", config)
            .with_some("compute_kernel_config", (!self.default_compute).then_some(self.compute))
            .with("numeric_stable", self.numeric_stable);
        if self.in_place { call } else { types.placing(call) }
    }

    fn in_place(&self) -> Option<usize> {
        self.in_place.then_some(0)
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        types.refuse_bfp4()?;
        let (x, kernel) = (&types.inputs[0], self.kernel(&types.inputs));
        require!(
            !self.default_compute
                || self.compute == Self::usual_compute(x, self.subblock_w.is_some()),
            "`default_compute` goes only with the compute config that ttnn chooses"
        );
        let needs_four = x.row_major || self.in_place && kernel.mask.is_none();
        require!(
            x.shape.len() == 4 || !needs_four,
            "row-major, or in place without a mask, it takes four dimensions"
        );
        kernel.check()
    }

    /// Each job is a line of tiles. Its steps are taken to cost what they do in norms and attention.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (x, timing) = (&types.inputs[0], &card.op_timing);
        let (axis, shard) = (self.axis(x), self.subblock_w.and(x.memory.shard));
        let is_in_matrix = axis + 2 >= x.shape.len();
        let length = if is_in_matrix { tiles(x.shape[axis]) } else { x.shape[axis] } as f64;
        let jobs = Jobs::new(x.tiles() as f64 / length, shard.map_or(grid, |shard| shard.grid));
        let is_masked = f64::from(types.inputs.optional(1).is_some());
        let tile_cycles = (timing.softmax_pass_cycles + 2.0 * is_masked * timing.norm_pass_cycles)
            * timing.width_factor(self.compute.fp32_acc)
            + (2.0 + is_masked) * product_cycles(self.compute);
        let row_cycles = timing.softmax_row_cycles
            * if self.compute.math_approx_mode { 1.0 } else { EXACT_ROW_FACTOR };
        let moved = |spec| {
            Vec::from_iter(shard.is_none().then(|| jobs.transfer(spec, length, length.min(4.0))))
        };
        let compute_cycles = jobs.rounds * (row_cycles + length * tile_cycles);
        let work = Work::new(jobs, moved(x), moved(&types.outputs[0]));
        // A row's first pass follows the reader, and the writer follows its last.
        Some(Work { compute_cycles, steps: 2.0 * jobs.rounds, ..work }.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let x = &types.inputs[0];
        let regime = Regime::of("softmax", types)
            .with(self.axis(x) + 1 < x.shape.len(), "another dimension than the last")
            .with(types.inputs.optional(1).is_some(), "a mask")
            .with(!self.compute.fp32_acc, "16-bit accumulation");
        Some(regime.sized("width", x.cols()))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let is_odd =
            types.inputs.optional(1).is_some_and(|mask| mask.row_major && self.is_causal_mask);
        let of_kernel = self.kernel(&types.inputs).unverified(P150_GRID.iter().product());
        of_kernel.or(is_odd.then(|| "a row-major causal mask".into()))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        Ok(vec![self.kernel(&types.inputs).compute(&inputs[0], inputs.tensor(1))])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![self.weights(types, inputs)?.into_shape_with_order(types.inputs[0].stacked())?])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let x = &types.inputs[0];
        let (weights, at_weights) = (self.weights(types, inputs)?, self.lines(x, &at[0])?);
        let common = (&at_weights * &weights).sum_axis(Axis(1)).insert_axis(Axis(1));
        let at_scores = (at_weights - common) * weights * self.scale.unwrap_or(1.0);
        Ok(vec![at_scores.into_shape_with_order(x.stacked())?])
    }
}
