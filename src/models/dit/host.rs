//! What the host computes for the DiT, in f64: the timestep's embedding, and each stage's scale and
//! shift.

use anyhow::Result;
use ndarray::Axis;

use super::{Layer, Linear, Model, TIME_CHANNELS};
use crate::graph::Stage;
use crate::ops::{Matrix, narrow, times, widen};
use crate::tensor::Tensor;
use crate::tensor::product::view;

/// What a stage's first layer norm multiplies by and adds: `[1, width]` each.
#[derive(Clone)]
pub struct Modulation {
    pub gain: Tensor,
    pub shift: Tensor,
}

fn apply(Linear { weight, bias }: &Linear, x: &Matrix) -> Matrix {
    times(x.view(), view(weight.data(), weight.cols()).t()) + view(bias, bias.len()).mapv(f64::from)
}

fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

impl Model {
    pub fn time_embedding(&self, timestep: u32) -> Result<Tensor> {
        let half = TIME_CHANNELS / 2;
        let waves = Matrix::from_shape_fn((1, TIME_CHANNELS), |(_, channel)| {
            let frequency = 10_000f64.powf(-((channel % half) as f64) / (half - 1) as f64);
            let angle = f64::from(timestep) * frequency;
            if channel < half { angle.cos() } else { angle.sin() }
        });
        let hidden = apply(&self.linear(Layer::TimeIn)?, &waves).mapv(silu);
        Ok(narrow(&apply(&self.linear(Layer::TimeOut)?, &hidden)))
    }

    /// Returns the function from a timestep's embedding to the stage's modulation.
    pub fn modulator(&self, stage: Stage) -> Result<impl Fn(&Tensor) -> Modulation> {
        let layer = self.linear(Layer::Modulation(stage))?;
        Ok(move |embedding: &Tensor| {
            let both = apply(&layer, &widen(embedding).mapv(silu));
            let (first, second) = both.view().split_at(Axis(1), both.ncols() / 2);
            // The blocks give the scale first, and the head the shift.
            let (scale, shift) =
                if stage == Stage::Head { (second, first) } else { (first, second) };
            Modulation { gain: narrow(&(&scale + 1.0)), shift: narrow(&shift.to_owned()) }
        })
    }
}
