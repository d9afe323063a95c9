//! `ttnn.layer_norm` and `ttnn.rms_norm` over the last dimension, with an optional weight and bias.

use anyhow::{Result, ensure};
use ndarray::Axis;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cost::{Jobs, Transfer, Work, product_cycles};
use super::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature};
use crate::hardware::{Card, ComputeConfig, DType, Grid, P150_GRID, Spec, TILE, l1, tiles};
use crate::tensix;
use crate::tensor::Tensor;

pub type LayerNorm = Norm<false>;
pub type RmsNorm = Norm<true>;

/// An RMS norm is a layer norm that leaves the mean in.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Norm<const RMS: bool> {
    pub eps: f64,
    #[serde(flatten, serialize_with = "ComputeConfig::in_full")]
    pub compute: ComputeConfig,
}

/// Each row's mean, as a column.
fn row_means(x: &Matrix) -> Matrix {
    (x.sum_axis(Axis(1)) / x.ncols() as f64).insert_axis(Axis(1))
}

impl<const RMS: bool> Norm<RMS> {
    fn kernel(&self, types: &Signature, grid: Grid) -> tensix::ops::NormKernel {
        let vectors = types.inputs.present().skip(1);
        tensix::ops::NormKernel {
            rms: RMS,
            eps: self.eps as f32,
            compute: self.compute,
            dtype: types.inputs[0].format,
            vector_bytes: vectors.map(|spec| spec.format.tile_bytes()).sum(),
            l1_free: types.l1_room.saturating_sub(types.l1_bytes(grid)) as usize,
        }
    }

    fn centred(x: Matrix) -> Matrix {
        if RMS { x } else { &x - &row_means(&x) }
    }

    /// The normalised rows, and the column of deviations that they were divided by.
    fn normalised(&self, x: &Exact) -> (Matrix, Matrix) {
        let centred = Self::centred(x.matrix().into_owned());
        let deviations = row_means(&(&centred * &centred)).mapv(|mean| (mean + self.eps).sqrt());
        (centred / &deviations, deviations)
    }
}

impl<const RMS: bool> Operation for Norm<RMS> {
    fn name(&self) -> &'static str {
        if RMS { "rms_norm" } else { "layer_norm" }
    }

    fn roles(&self) -> Roles {
        Roles { required: &["x"], optional: &["weight", "bias"] }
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
        let (centre, spread) = [(0.0, 1.0), (1.0, 0.1), (0.0, 0.1)][role];
        noise.data_mut().iter_mut().for_each(|value| *value = centre + spread * *value);
        noise
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let width = inputs[0].cols();
        for Spec { shape, .. } in inputs.present().skip(1) {
            let is_row = shape.iter().product::<usize>() == width && shape.last() == Some(&width);
            ensure!(is_row, "a weight or bias of {shape:?} does not fit rows of {width}");
        }
        inputs[0].dtype().map(|_| vec![inputs[0].clone()])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = Call::on(self.name(), 1)
            .with("epsilon", self.eps)
            .with_some("weight", types.input(1))
            .with_some("bias", types.input(2));
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    fn check(&self, types: &Signature, grid: Grid) -> Result<u64, String> {
        types.refuse_bfp4()?;
        l1::buffers_end(self.kernel(types, grid).buffer_bytes(types.inputs[0].cols())?)
    }

    /// Each job is a row of tiles, which a core must hold whole before it can scale any of it.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (x, timing, fp32_acc) = (&types.inputs[0], &card.op_timing, self.compute.fp32_acc);
        let width = tiles(x.cols()) as f64;
        let jobs = Jobs::new(x.tiles() as f64 / width, grid);
        // A block of tiles fills the registers.
        let per_wait = width / (width / if fp32_acc { 4.0 } else { 8.0 }).ceil();
        // Every core fetches the weight and the bias while it reduces its first row. Models keep an
        // RMS norm's weight row-major, where it has no padding.
        let vector_tiles = jobs.cores * if RMS { width / TILE as f64 } else { width };
        let vector = |spec| Transfer { spec, tiles: vector_tiles, core_tiles: 0.0, waits: 0.0 };
        let mut reads: Vec<_> = types.inputs.present().skip(1).map(vector).collect();
        // The passes square, reduce and scale, and a layer norm first finds and subtracts the mean.
        let passes = (reads.len() + if RMS { 3 } else { 5 }) as f64;
        let products = if types.inputs.optional(1).is_some() { 3.0 } else { 2.0 };
        let tile_cycles = passes * timing.norm_pass_cycles * timing.width_factor(fp32_acc)
            + products * product_cycles(self.compute);
        reads.push(jobs.transfer(x, width, per_wait));
        let work = Work {
            cores: jobs.cores,
            reads,
            writes: vec![jobs.transfer(&types.outputs[0], width, per_wait)],
            reader_cycles: 0.0,
            compute_cycles: jobs.rounds * (timing.norm_row_cycles + width * tile_cycles),
            steps: jobs.rounds,
        };
        Some(work.us(card))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let of_kernel = self.kernel(types, P150_GRID).unverified(types.inputs[0].cols());
        of_kernel.or_else(|| types.unverified_parameters())
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>> {
        let [weight, bias] = [1, 2].map(|role| inputs.optional(role).map(|held| &**held));
        Ok(vec![self.kernel(types, grid).compute(&inputs[0], weight, bias)?])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let (mut result, _) = self.normalised(&inputs[0]);
        inputs.optional(1).inspect(|weight| result *= &weight.matrix());
        inputs.optional(2).inspect(|bias| result += &bias.matrix());
        Ok(vec![result])
    }

    fn backward(
        &self,
        _: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let (normed, deviations) = self.normalised(&inputs[0]);
        let at_normed =
            inputs.optional(1).map_or(at[0].clone(), |weight| &at[0] * &weight.matrix());
        let along_normed = row_means(&(&at_normed * &normed));
        Ok(vec![(Self::centred(at_normed) - normed * along_normed) / deviations])
    }
}
