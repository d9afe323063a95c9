//! How much error one setting of one matmul puts into a model's final output.
//!
//! Running the model once for each of some 8,000 choices would take a day. Instead each matmul runs
//! alone, on the reference's activations, and its errors are weighted by the gradient of a random
//! projection of the final output. The square of that sum is, on average and to first order, the
//! squared error that reaches the output (Hutchinson's estimator).

use std::collections::HashMap;

use anyhow::{Context, Result};
use ndarray::Axis;

use super::{Trace, Value};
use crate::hardware::{DType, Fidelity, Matmul, TILE};
use crate::ops::{Exact, Matrix, narrow, widen};
use crate::tensix::formats::upload;
use crate::tensix::matmul::{Order, Product, Recipe};
use crate::tensix::matrix::MatrixKernel;
use crate::tensor::random::Stream;
use crate::tensor::{Tensor, round_to_bf16};

/// Columns err independently, so the 128 of four tiles give the error to about 15%.
const SAMPLED_TILES: usize = 4;
/// An exact GELU gives values near underflow, which would send tiles to the emulator's slow kernel.
const NEGLIGIBLE: f32 = 1e-12;

/// Some columns of one matmul, with their exact values and their gradients.
pub struct Probe {
    /// The activations, the weights and any bias, rounded to bf16.
    operands: Vec<Tensor>,
    tile_columns: Vec<usize>,
    exact: Matrix,
    gradient: Matrix,
    /// A column's error grows with its size, so the sample stands for the whole in that proportion.
    scale: f64,
    uploads: HashMap<(usize, DType), Tensor>,
    /// Remembered, because many settings have the same [`stand_in`].
    errors: HashMap<(DType, DType, Recipe), f64>,
}

impl Probe {
    /// Samples the matmul at `step`, whose output has the gradient `at_output`. A run that is to
    /// [join](Self::join) a `later` one takes the same columns.
    pub fn new(
        trace: &Trace,
        step: usize,
        at_output: &Matrix,
        stream: Stream,
        later: Option<&Self>,
    ) -> Result<Self> {
        let output = trace.get(Value::Result { step, part: 0 })?.matrix();
        let step = &trace.program.steps[step];
        let tile_columns = match later {
            Some(later) => later.tile_columns.clone(),
            None => sampled_tiles(at_output, stream),
        };
        let in_tile = |tile: &usize| tile * TILE..output.ncols().min((tile + 1) * TILE);
        let columns: Vec<usize> = tile_columns.iter().flat_map(in_tile).collect();

        let sample = |(role, input): (usize, &Exact)| match role {
            0 => input.tensor().map(|x| if x.abs() < NEGLIGIBLE { 0.0 } else { round_to_bf16(x) }),
            _ => narrow(&input.columns(&columns)).map(round_to_bf16),
        };
        let energy = |matrix: ndarray::ArrayView2<f64>| matrix.map_axis(Axis(0), |v| v.dot(&v));
        // Each row is scaled to one norm, or a trained decoder's first token would decide alone.
        let norms = output.map_axis(Axis(1), |row| row.dot(&row).sqrt().max(NEGLIGIBLE.into()));
        let norms = norms.insert_axis(Axis(1));
        let exposure = energy((at_output * &norms).view()) * energy((&output / &norms).view());
        Ok(Self {
            operands: trace.inputs(step)?.present().enumerate().map(sample).collect(),
            tile_columns,
            exact: output.select(Axis(1), &columns),
            gradient: at_output.select(Axis(1), &columns),
            scale: exposure.sum() / exposure.select(Axis(0), &columns).sum().max(f64::MIN_POSITIVE),
            uploads: HashMap::new(),
            errors: HashMap::new(),
        })
    }

    /// Takes in another run of the same matmul. A weight's rounding errs alike in both.
    pub fn join(&mut self, other: Self) -> Result<()> {
        self.operands[0] = Tensor::concat(&[&self.operands[0], &other.operands[0]], 0)?;
        let share = other.exact.nrows() as f64 / self.operands[0].rows() as f64;
        self.scale += share * (other.scale - self.scale);
        self.exact.append(Axis(0), other.exact.view())?;
        Ok(self.gradient.append(Axis(0), other.gradient.view())?)
    }

    /// What running the matmul as `case` adds to the squared error of the final output.
    pub fn squared_error(&mut self, case: &Matmul) -> Result<f64> {
        let recipe = stand_in(case);
        let key = (case.a_dtype, case.w_dtype, recipe);
        if let Some(&known) = self.errors.get(&key) {
            return Ok(known);
        }
        let formats = [case.a_dtype, case.w_dtype, DType::Bf16];
        for (role, (operand, format)) in self.operands.iter().zip(formats).enumerate() {
            let dtype = format.as_operand()?;
            self.uploads.entry((role, format)).or_insert_with(|| upload(operand, dtype));
        }
        let uploaded = |role: usize| self.uploads.get(&(role, formats[role]));
        let (a, w) = uploaded(0).zip(uploaded(1)).context("a matmul has two operands")?;
        let product = Product { a, w, bias: uploaded(2), tile_columns: Some(&self.tile_columns) };
        let output = widen(&product.follow(recipe, MatrixKernel::fastest())?);
        // A weight's rounding errs alike in every row, so rows are summed before squaring.
        let reaching = ((output - &self.exact) * &self.gradient).sum_axis(Axis(0));
        Ok(*self.errors.entry(key).or_insert(self.scale * reaching.dot(&reaching)))
    }
}

/// One tile comes from each of several equal stretches, so that Q, K and V all count. Tiles that reach
/// nothing are passed over: most of a policy's actions are padding.
fn sampled_tiles(gradient: &Matrix, stream: Stream) -> Vec<usize> {
    let all = gradient.axis_chunks_iter(Axis(1), TILE).enumerate();
    let live = all.filter(|(_, tile)| tile.iter().any(|&value| value != 0.0));
    let live = Vec::from_iter(live.map(|(place, _)| place));
    if live.is_empty() {
        return vec![0];
    }
    let stretch = live.len().div_ceil(SAMPLED_TILES);
    let pick =
        |(index, own): (usize, &[usize])| own[stream.below((index * stretch) as u64, own.len())];
    live.chunks(stretch).enumerate().map(pick).collect()
}

/// The case's recipe, without what changes its error by less than the sample could show. That leaves
/// a third of the work.
fn stand_in(case: &Matmul) -> Recipe {
    let mut recipe = case.recipe();
    // bfp4's own rounding dwarfs what any later phase restores, and the fourth phase restores little.
    let finest = if case.w_dtype == DType::Bfp4 { Fidelity::LoFi } else { Fidelity::HiFi3 };
    recipe.sums.fidelity = recipe.sums.fidelity.min(finest);
    if recipe.sums.fp32_acc {
        recipe.sums.order = Order::Straight;
    }
    recipe
}
