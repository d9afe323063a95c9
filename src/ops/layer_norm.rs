//! `ttnn.layer_norm` over the last dimension, with an optional weight and bias.

use anyhow::{Result, ensure};
use ndarray::Axis;
use serde::{Deserialize, Serialize};

use super::{Exact, Held, Inputs, Matrix, Operation, Roles, Signature};
use crate::hardware::{Card, ComputeConfig, Grid, LayerNormConfig, Spec};
use crate::tensix;
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerNorm {
    pub eps: f64,
    #[serde(flatten)]
    pub compute: ComputeConfig,
}

/// Each row's mean, as a column.
fn row_means(x: &Matrix) -> Matrix {
    (x.sum_axis(Axis(1)) / x.ncols() as f64).insert_axis(Axis(1))
}

impl LayerNorm {
    pub fn config(&self) -> LayerNormConfig {
        LayerNormConfig { eps: self.eps as f32, compute: self.compute }
    }

    /// The normalised rows, and the column of deviations that they were divided by.
    fn normalised(&self, x: &Exact) -> (Matrix, Matrix) {
        let x = x.matrix().into_owned();
        let centred = &x - &row_means(&x);
        let deviations = row_means(&(&centred * &centred)).mapv(|mean| (mean + self.eps).sqrt());
        (centred / &deviations, deviations)
    }
}

impl Operation for LayerNorm {
    fn name(&self) -> &'static str {
        "layer_norm"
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
        Ok(vec![inputs[0].clone()])
    }

    fn predict_us(&self, types: &Signature, _: Grid, card: &Card) -> Option<f64> {
        Some(types.streaming_us(types.inputs[0].bytes(), card))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        tensix::ops::unverified_layer_norm(types.inputs[0].cols(), &self.config())
    }

    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>) -> Result<Vec<Tensor>> {
        let [weight, bias] = [1, 2].map(|role| inputs.optional(role).map(|held| &**held));
        Ok(vec![tensix::ops::layer_norm(&inputs[0], weight, bias, &self.config())?])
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
        Ok(vec![(&at_normed - &row_means(&at_normed) - normed * along_normed) / deviations])
    }
}
