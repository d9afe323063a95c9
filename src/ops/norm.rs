//! `ttnn.layer_norm` and `ttnn.rms_norm` over the last dimension, with an optional weight and bias.

use anyhow::{Result, ensure};
use ndarray::Axis;
use serde::{Deserialize, Serialize};

use super::{Exact, Held, Inputs, Matrix, Operation, Roles, Signature};
use crate::hardware::{Card, ComputeConfig, Grid, LayerNormConfig, Spec, l1};
use crate::tensix;
use crate::tensor::Tensor;

pub(crate) type LayerNorm = Norm<false>;
pub(crate) type RmsNorm = Norm<true>;

/// An RMS norm is a layer norm that leaves the mean in.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Norm<const RMS: bool> {
    pub eps: f64,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(default)]
    pub math_approx_mode: bool,
}

/// Each row's mean, as a column.
fn row_means(x: &Matrix) -> Matrix {
    (x.sum_axis(Axis(1)) / x.ncols() as f64).insert_axis(Axis(1))
}

impl<const RMS: bool> Norm<RMS> {
    pub fn new(eps: f64, compute: ComputeConfig) -> Self {
        Self { eps, compute, math_approx_mode: false }
    }

    fn kernel(&self, x: &Spec) -> Result<tensix::ops::Norm> {
        let (config, math_approx) = (self.config(), self.math_approx_mode);
        Ok(tensix::ops::Norm { rms: RMS, config, math_approx, dtype: x.dtype()? })
    }

    fn centred(x: Matrix) -> Matrix {
        if RMS { x } else { &x - &row_means(&x) }
    }

    pub fn config(&self) -> LayerNormConfig {
        LayerNormConfig { eps: self.eps as f32, compute: self.compute }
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

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let width = inputs[0].cols();
        for Spec { shape, .. } in inputs.present().skip(1) {
            let is_row = shape.iter().product::<usize>() == width && shape.last() == Some(&width);
            ensure!(is_row, "a weight or bias of {shape:?} does not fit rows of {width}");
        }
        self.kernel(&inputs[0]).map(|_| vec![inputs[0].clone()])
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        let (x, vectors) = (&types.inputs[0], types.inputs.present().count() - 1);
        let kernel = self.kernel(x).map_err(|error| error.to_string())?;
        l1::buffers_end(kernel.buffer_bytes(x.cols(), vectors))
    }

    fn predict_us(&self, types: &Signature, _: Grid, card: &Card) -> Option<f64> {
        Some(types.streaming_us(types.inputs[0].bytes(), card))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        self.kernel(&types.inputs[0]).ok()?.unverified(types.inputs[0].cols())
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let [weight, bias] = [1, 2].map(|role| inputs.optional(role).map(|held| &**held));
        Ok(vec![self.kernel(&types.inputs[0])?.compute(&inputs[0], weight, bias)?])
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
