//! `ttnn.layer_norm` and `ttnn.rms_norm` over the last dimension, with an optional weight, bias and
//! residual.

mod cost;
mod rules;

use anyhow::{Error, Result, ensure};
use ndarray::{Array1, Axis};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::rules::{check_shards, check_tensors};
use super::{Call, Exact, Held, Inputs, Matrix, Operation, Regime, Roles, Signature, Takes};
use crate::hardware::{Card, ComputeConfig, DType, Grid, P150_GRID, Spec, TILE, l1};
use crate::tensix::formats::truncate_to_tf32;
use crate::tensix::ops::{NormBuffers, NormKernel, NormMethod, RowShards};
use crate::tensor::Tensor;

pub type LayerNorm = Norm<false>;
pub type RmsNorm = Norm<true>;

/// An RMS norm is a layer norm that leaves the mean in.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Norm<const RMS: bool> {
    pub eps: f64,
    #[serde(flatten, serialize_with = "ComputeConfig::in_full")]
    pub compute: ComputeConfig,
    /// A sharded input needs this, the width of the kernel's subblocks in tiles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subblock_w: Option<usize>,
    /// The result takes the place of a sharded input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub legacy_reduction: bool,
}

/// The roles after `x`.
const VECTORS: [usize; 2] = [1, 2];
const RESIDUAL: usize = 3;

fn vectors(inputs: &Inputs<Spec>) -> impl Iterator<Item = &Spec> {
    VECTORS.into_iter().filter_map(|role| inputs.optional(role))
}

/// How many values of a weight or a bias count: the first row of a tiled one, or all of the pieces
/// that a row-major one is cut into.
fn vector_length(spec: &Spec) -> usize {
    if spec.row_major { spec.values() } else { spec.cols() }
}

/// Each row's mean, as a column.
fn row_means(x: &Matrix) -> Matrix {
    (x.sum_axis(Axis(1)) / x.ncols() as f64).insert_axis(Axis(1))
}

impl<const RMS: bool> Norm<RMS> {
    pub fn new(eps: f64, compute: ComputeConfig) -> Self {
        Self { eps, compute, subblock_w: None, in_place: false, legacy_reduction: false }
    }

    /// The kernel that ttnn picks, and the bytes of its buffers.
    fn kernel(&self, types: &Signature, grid: Grid) -> Result<(NormKernel, usize), String> {
        let (x, Self { eps, compute, legacy_reduction, .. }) = (&types.inputs[0], *self);
        let buffers = NormBuffers {
            rms: RMS,
            compute,
            width: x.cols(),
            dtype: x.format,
            residual: types.inputs.optional(RESIDUAL).map(|residual| residual.format),
            vectors: vectors(&types.inputs).map(|vector| vector.format).collect(),
            row_major_input: x.row_major,
            row_major_vectors: vectors(&types.inputs).any(|vector| vector.row_major),
        };
        let free = types.l1_room.saturating_sub(types.l1_bytes(grid));
        let (method, bytes) = match x.memory.shard {
            Some(shard) => {
                let shards = RowShards::new(shard, x.tile_extent(), grid[1]);
                (NormMethod::Sharded(shards), buffers.sharded_bytes(shards))
            }
            None => buffers.interleaved(free).ok_or_else(|| {
                format!("its tensors leave {free} B of each core's L1, too few for its buffers")
            })?,
        };
        let (eps, dtype) = (eps as f32, x.format);
        Ok((NormKernel { rms: RMS, eps, compute, dtype, method, legacy_reduction }, bytes))
    }

    fn program_config(&self, x: &Spec) -> Option<Call> {
        let Some((shard, subblock_w)) = x.memory.shard.zip(self.subblock_w) else {
            let config = Call::new("LayerNormDefaultProgramConfig").with("legacy_reduction", true);
            return self.legacy_reduction.then_some(config);
        };
        let config = shard.program_config("LayerNormShardedMultiCoreProgramConfig", subblock_w);
        Some(config.with("inplace", self.in_place).with("legacy_reduction", self.legacy_reduction))
    }

    fn centred(x: Matrix) -> Matrix {
        if RMS { x } else { &x - &row_means(&x) }
    }

    /// The normalised rows, and the column of deviations that they were divided by.
    fn normalised(&self, inputs: &Inputs<Exact>) -> (Matrix, Matrix) {
        let mut x = inputs[0].matrix().into_owned();
        inputs.optional(RESIDUAL).inspect(|residual| x += &residual.matrix());
        let centred = Self::centred(x);
        let deviations = row_means(&(&centred * &centred)).mapv(|mean| (mean + self.eps).sqrt());
        (centred / &deviations, deviations)
    }

    fn exact_vector(inputs: &Inputs<Exact>, role: usize, width: usize) -> Option<Array1<f64>> {
        Some(inputs.optional(role)?.matrix().iter().copied().take(width).collect())
    }
}

impl<const RMS: bool> Operation for Norm<RMS> {
    fn name(&self) -> &'static str {
        if RMS { "rms_norm" } else { "layer_norm" }
    }

    fn roles(&self) -> Roles {
        Roles { required: &["x"], optional: &["weight", "bias", "residual"] }
    }

    fn defaults(_: &Spec) -> Value {
        json!({"eps": 1e-12, "fidelity": "HiFi4", "fp32_acc": !RMS, "math_approx_mode": RMS})
    }

    fn typical_inputs(&self, x: &Spec) -> Vec<Spec> {
        let vector = Spec::new([1, x.cols()], DType::Bf16);
        [vec![x.clone()], vec![vector; if RMS { 1 } else { 2 }]].concat()
    }

    /// Trained weights lie near 1, and biases near 0.
    fn typical_values(&self, role: usize, mut noise: Tensor) -> Tensor {
        let (centre, spread) = [(0.0, 1.0), (1.0, 0.1), (0.0, 0.1), (0.0, 1.0)][role];
        noise.data_mut().iter_mut().for_each(|value| *value = centre + spread * *value);
        noise
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, rows: true, integers: false }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (x, width) = (&inputs[0], inputs[0].cols());
        for vector in vectors(inputs) {
            let (shape, [count, rows, cols]) = (&vector.shape, vector.matrices());
            let is_row = if vector.row_major { cols == TILE } else { count == 1 && rows <= TILE };
            let fits =
                is_row && (width..=width.next_multiple_of(TILE)).contains(&vector_length(vector));
            ensure!(fits, "a weight or bias of {shape:?} does not fit rows of {width}");
        }
        if let Some(Spec { shape, .. }) = inputs.optional(RESIDUAL) {
            ensure!(*shape == x.shape, "a residual of {shape:?} does not fit {:?}", x.shape);
        }
        let is_sharded = x.memory.placement.is_sharded();
        ensure!(
            [self.subblock_w.is_some(), x.memory.shard.is_some()] == [is_sharded; 2],
            "a sharded input needs its shard and `subblock_w`, and no other has them"
        );
        ensure!(is_sharded || !self.in_place, "only a sharded norm works in place");
        Ok(vec![x.clone()])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = Call::on(self.name(), 1)
            .with("epsilon", self.eps)
            .with_some("weight", types.input(1))
            .with_some("bias", types.input(2))
            .with_some("residual_input_tensor", types.input(RESIDUAL))
            .with_some("program_config", self.program_config(&types.inputs[0]));
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    fn in_place(&self) -> Option<usize> {
        self.in_place.then_some(0)
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        types.refuse_bfp4()?;
        check_tensors(&types.inputs, RMS)?;
        check_shards(&types.inputs[0], self.subblock_w.unwrap_or(1), self.compute, grid)?;
        l1::buffers_end(self.kernel(types, grid)?.1)
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        Some(self.us(types, grid, card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(Self::settings(types))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let (x, (kernel, _)) = (&types.inputs[0], self.kernel(types, P150_GRID).ok()?);
        let (is_fp32, has_residual) =
            (x.format == DType::Fp32, types.inputs.optional(RESIDUAL).is_some());
        let doubt = match (kernel.method, x.memory.shard) {
            (NormMethod::Streamed, _) if x.row_major => "a wide row-major norm",
            (NormMethod::Streamed, _)
                if RMS && is_fp32 && has_residual && self.compute.fp32_acc =>
            {
                "a wide RMS norm in fp32 with a residual"
            }
            (NormMethod::Sharded(shards), Some(shard)) if !shards.fills(shard, x.tile_extent()) => {
                "a norm whose shards leave cores of their grid idle"
            }
            (NormMethod::Sharded(RowShards { cores, group, .. }), Some(shard))
                if shard.col_major && group < cores =>
            {
                "a width-sharded norm on whole columns of cores"
            }
            _ => return kernel.unverified(x.cols()),
        };
        Some(doubt.into())
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>> {
        let [weight, bias] = VECTORS
            .map(|role| Some(&inputs.optional(role)?.data()[..vector_length(&types.inputs[role])]));
        let residual = inputs.tensor(RESIDUAL);
        let (kernel, _) = self.kernel(types, grid).map_err(Error::msg)?;
        let result = kernel.compute(&inputs[0], residual, weight, bias);
        // The tiles pass through the matrix unit once more to become rows.
        Ok(vec![if types.inputs[0].row_major { result.map(truncate_to_tf32) } else { result }])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let (mut result, _) = self.normalised(inputs);
        let [weight, bias] =
            VECTORS.map(|role| Self::exact_vector(inputs, role, types.inputs[0].cols()));
        weight.inspect(|weight| result *= weight);
        bias.inspect(|bias| result += bias);
        Ok(vec![result])
    }

    fn backward(
        &self,
        _: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let (normed, deviations) = self.normalised(inputs);
        let weight = Self::exact_vector(inputs, 1, normed.ncols());
        let at_normed = weight.map_or(at[0].clone(), |weight| &at[0] * &weight);
        let along_normed = row_means(&(&at_normed * &normed));
        Ok(vec![(Self::centred(at_normed) - normed * along_normed) / deviations])
    }
}
