//! The DiT in f64, as GR00T defines it.

use std::collections::HashMap;

use anyhow::Result;
use ndarray::{Array2, ArrayView2, Axis, s};

use super::model::{Layer, Linear, TIME_CHANNELS};
use super::{Architecture, Model, Projection, Stage};
use crate::tensor::Tensor;
use crate::tensor::product::{product, view};

pub type Matrix = Array2<f64>;

/// √(2/π) and the cubic's factor in GELU's tanh form.
pub const GELU_TERMS: [f64; 2] = [0.797_884_560_802_865_4, 0.044_715];

pub fn widen(tensor: &Tensor) -> Matrix {
    view(tensor.data(), tensor.cols()).mapv(f64::from)
}

pub fn narrow(matrix: &Matrix) -> Tensor {
    Tensor::from_rows([matrix.nrows(), matrix.ncols()], |row, values| {
        values.iter_mut().zip(matrix.row(row)).for_each(|(value, &wide)| *value = wide as f32);
    })
}

pub fn times(left: &Matrix, right: ArrayView2<f32>) -> Matrix {
    Matrix::from_shape_vec((left.nrows(), right.ncols()), product(left.view(), right))
        .expect("a product has this shape")
}

impl Linear {
    pub fn matrix(&self) -> ArrayView2<'_, f32> {
        view(self.weight.data(), self.weight.cols())
    }

    fn apply(&self, x: &Matrix) -> Matrix {
        times(x, self.matrix().t()) + view(&self.bias, self.bias.len()).mapv(f64::from)
    }
}

fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

fn gelu_tanh(x: f64) -> f64 {
    let [scale, cubic] = GELU_TERMS;
    0.5 * x * (1.0 + (scale * (x + cubic * x * x * x)).tanh())
}

/// Each row's mean, as a column.
pub fn row_means(x: &Matrix) -> Matrix {
    (x.sum_axis(Axis(1)) / x.ncols() as f64).insert_axis(Axis(1))
}

/// The normalised rows, and the column of deviations that they were divided by.
pub fn layer_norm(x: &Matrix, eps: f64) -> (Matrix, Matrix) {
    let centred = x - &row_means(x);
    let deviations = row_means(&(&centred * &centred)).mapv(|variance| (variance + eps).sqrt());
    (centred / &deviations, deviations)
}

/// The epsilon of the layer norm that opens a stage.
pub fn first_norm_eps(stage: Stage) -> f64 {
    if stage == Stage::Head { 1e-6 } else { 1e-5 }
}

/// One head's softmax over the keys that are visible.
pub fn attention_weights(
    q: ArrayView2<f64>,
    k: ArrayView2<f64>,
    visible: Option<&[bool]>,
) -> Matrix {
    let mut scores = q.dot(&k.t()) / (q.ncols() as f64).sqrt();
    for mut row in scores.rows_mut() {
        for (score, _) in
            row.iter_mut().zip(visible.unwrap_or_default()).filter(|(_, seen)| !**seen)
        {
            *score = f64::NEG_INFINITY;
        }
        let largest = row.fold(f64::NEG_INFINITY, |largest, &score| largest.max(score));
        row.mapv_inplace(|score| (score - largest).exp());
        row /= row.sum();
    }
    scores
}

pub fn time_embedding(model: &Model, timestep: u32) -> Result<Tensor> {
    let half = TIME_CHANNELS / 2;
    let waves = Matrix::from_shape_fn((1, TIME_CHANNELS), |(_, channel)| {
        let frequency = 10_000f64.powf(-((channel % half) as f64) / (half - 1) as f64);
        let angle = f64::from(timestep) * frequency;
        if channel < half { angle.cos() } else { angle.sin() }
    });
    let hidden = model.linear(Layer::TimeIn)?.apply(&waves).mapv(silu);
    Ok(narrow(&model.linear(Layer::TimeOut)?.apply(&hidden)))
}

/// What a stage's first layer norm multiplies by and adds: `[1, width]` each.
#[derive(Clone)]
pub struct Modulation {
    pub gain: Tensor,
    pub shift: Tensor,
}

/// The tokens that a cross-attention block reads, and which of them it may see.
pub struct Keys<'a> {
    pub tokens: &'a Tensor,
    pub visible: Vec<bool>,
}

/// Everything that a stage computed.
pub struct Trace {
    /// Each projection's input and output.
    projected: HashMap<Projection, [Matrix; 2]>,
    pub out: Matrix,
}

impl Trace {
    pub fn input_of(&self, part: Projection) -> &Matrix {
        &self.projected[&part][0]
    }

    pub fn output_of(&self, part: Projection) -> &Matrix {
        &self.projected[&part][1]
    }
}

/// One stage with its weights in memory.
pub struct Reference<'a> {
    pub architecture: &'a Architecture,
    pub stage: Stage,
    modulation: Linear,
    pub linears: HashMap<Projection, Linear>,
}

impl<'a> Reference<'a> {
    pub fn load(model: &'a Model, stage: Stage) -> Result<Self> {
        let load = |&part| Ok((part, model.linear(Layer::Projection(stage, part))?));
        Ok(Self {
            architecture: &model.architecture,
            stage,
            modulation: model.linear(Layer::Modulation(stage))?,
            linears: stage.layers().iter().map(load).collect::<Result<_>>()?,
        })
    }

    pub fn modulation(&self, temb: &Tensor) -> Modulation {
        let both = self.modulation.apply(&widen(temb).mapv(silu));
        let (first, second) = both.view().split_at(Axis(1), self.architecture.width());
        // The blocks give the scale first, and the head the shift.
        let (scale, shift) =
            if self.stage == Stage::Head { (second, first) } else { (first, second) };
        Modulation { gain: narrow(&(&scale + 1.0)), shift: narrow(&shift.to_owned()) }
    }

    pub fn forward(&self, x: &Matrix, modulation: &Modulation, keys: Option<&Keys>) -> Trace {
        let mut projected = HashMap::new();
        let mut project = |part: Projection, input: Matrix| {
            let output = self.linears[&part].apply(&input);
            projected.insert(part, [input, output.clone()]);
            output
        };
        let (normed, _) = layer_norm(x, first_norm_eps(self.stage));
        let normed = normed * widen(&modulation.gain) + widen(&modulation.shift);
        if self.stage == Stage::Head {
            let out = project(Projection::Head, normed);
            return Trace { projected, out };
        }

        let attended = keys.map_or_else(|| normed.clone(), |keys| widen(keys.tokens));
        let q = project(Projection::Q, normed);
        let k = project(Projection::K, attended.clone());
        let v = project(Projection::V, attended);
        let visible = keys.map(|keys| keys.visible.as_slice());
        let mut mixed = Matrix::zeros(q.raw_dim());
        for columns in self.head_columns() {
            let head = s![.., columns];
            let weights = attention_weights(q.slice(head), k.slice(head), visible);
            mixed.slice_mut(head).assign(&weights.dot(&v.slice(head)));
        }
        let middle = project(Projection::Out, mixed) + x;

        let (normed, _) = layer_norm(&middle, self.architecture.norm_eps);
        let activated = project(Projection::Ff1, normed).mapv_into(gelu_tanh);
        let out = project(Projection::Ff2, activated) + middle;
        Trace { projected, out }
    }

    pub fn head_columns(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let size = self.architecture.head_dim;
        (0..self.architecture.heads).map(move |head| head * size..(head + 1) * size)
    }
}
