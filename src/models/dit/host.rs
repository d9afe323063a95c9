//! What the host computes for the DiT, in f64: the timestep's embedding, and each stage's scale and
//! shift.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use ndarray::Axis;

use super::layers::{DitStage, Layer, TIME_CHANNELS};
use super::model::DitModel;
use crate::ops::{Matrix, narrow, times, widen};
use crate::tensor::Tensor;
use crate::tensor::product::view;

fn apply([weight, bias]: &[Tensor; 2], x: &Matrix) -> Matrix {
    times(x.view(), view(weight.data(), weight.cols()).t()) + widen(bias)
}

fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

impl DitModel {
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

    /// What the stage's first layer norm multiplies by and adds, for each timestep's embedding.
    fn modulations(&self, stage: DitStage, embeddings: &[Tensor]) -> Result<Vec<[Tensor; 2]>> {
        let layer = self.linear(Layer::Modulation(stage))?;
        let modulate = |embedding: &Tensor| {
            let both = apply(&layer, &widen(embedding).mapv(silu));
            let (first, second) = both.view().split_at(Axis(1), both.ncols() / 2);
            // The blocks give the scale first, and the head the shift.
            let (scale, shift) =
                if stage == DitStage::Head { (second, first) } else { (first, second) };
            [narrow(&(&scale + 1.0)), narrow(&shift.to_owned())]
        };
        Ok(embeddings.iter().map(modulate).collect())
    }
}

/// Each stage's gain and shift at each timestep, which every variant shares.
#[derive(Default)]
pub struct Modulations {
    /// Each timestep's embedding.
    pub embeddings: Vec<Tensor>,
    known: RefCell<HashMap<DitStage, Vec<[Tensor; 2]>>>,
}

impl Modulations {
    pub fn new(embeddings: Vec<Tensor>) -> Self {
        Self { embeddings, known: RefCell::default() }
    }

    /// Returns the one of that `name`, `gain` or `shift`.
    pub fn get(
        &self,
        model: &DitModel,
        stage: DitStage,
        name: &str,
        step: usize,
    ) -> Result<Tensor> {
        let mut known = self.known.borrow_mut();
        let steps = match known.entry(stage) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(model.modulations(stage, &self.embeddings)?),
        };
        Ok(steps.get(step).context("no such timestep")?[usize::from(name == "shift")].clone())
    }
}
