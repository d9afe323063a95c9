//! One shape's operands and f64 reference, made once for all the settings tried on it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Problem, TileSample, shape_key};
use crate::backend::{Graph, Op, Operand};
use crate::console;
use crate::hardware::{DType, MatmulCase};
use crate::metrics::Accuracy;
use crate::tensor::Tensor;
use crate::tensor::product::{product, view};
use crate::workload::measure::only_output;

/// The longest K that is run. Even a sample holds all of K.
const MAX_K: usize = 1 << 18;
/// The most values in one operand or output that is held whole: 4 GiB as f32.
const MAX_VALUES: usize = 1 << 30;

/// Refuses what would not fit the host's memory.
pub fn check_size([m, k, n]: [usize; 3], batch: usize, sampled: bool) -> Result<()> {
    ensure!(k <= MAX_K, "K is {k}; the limit for a case that is run is {MAX_K}");
    let largest = (m * k).max(k * n).max(m * n).saturating_mul(batch);
    ensure!(
        sampled || largest <= MAX_VALUES,
        "{m}x{k}x{n} has a tensor of {largest} values; the limit is {MAX_VALUES}, unless the emulator samples it"
    );
    Ok(())
}

/// About the most bytes that scoring a shape holds, with `dtypes` formats of activations and weights.
pub(crate) fn peak_bytes(problem: &Problem, dtypes: [usize; 2], sampled: bool) -> usize {
    let [m, k, n] = problem.dims;
    let is_made_up = problem.inputs.can_be_sampled();
    let sample = TileSample::new(m, n, (sampled && is_made_up).then_some(0));
    let (rows, columns) = (sample.rows.len(), sample.columns.len());
    // Each format is another f32 copy, and reading a weight from a file takes two.
    let weight_copies = 1 + dtypes[1].max(if is_made_up { 0 } else { 2 });
    let operands = 4 * k * (rows * (1 + dtypes[0]) + columns * weight_copies);
    // The reference widens the activations to f64, and a strip of the weights in each thread.
    let widened = 8 * k * (rows + columns.min(128 * rayon::current_num_threads()));
    // An output is held up to three times beside its f64 reference, and small ones are remembered.
    operands + widened + 20 * rows * columns + (256 * rows * columns).min(320 << 20)
}

pub struct Operands {
    problem: Arc<Problem>,
    sample: TileSample,
    sampled: bool,
    a: Arc<Tensor>,
    w: Arc<Tensor>,
    bias: Option<Operand>,
    a_by_dtype: HashMap<DType, Operand>,
    w_by_dtype: HashMap<DType, Operand>,
    reference: Option<Vec<f64>>,
    /// Outputs that have been scored. Many configs give the same bits, and comparing is the cheaper.
    scored: Vec<(Tensor, Accuracy)>,
}

impl Operands {
    /// Only the emulator can run `sampled` operands. The user's own tensors are never sampled.
    pub fn new(problem: &Arc<Problem>, seed: u64, sampled: bool) -> Result<Self> {
        let [m, k, n] = problem.dims;
        let sampled = sampled && problem.inputs.can_be_sampled();
        check_size(problem.dims, 1, sampled)?;
        let sample = TileSample::new(m, n, sampled.then_some(seed));
        let bias = problem.bias.then(|| problem.inputs.distribution.bias(seed, &sample.columns));
        Ok(Self {
            problem: Arc::clone(problem),
            a: Arc::new(problem.inputs.activations(seed, &sample.rows, k)?),
            w: Arc::new(problem.inputs.weights(seed, k, &sample.columns)?),
            bias: bias.map(|bias| Operand::new(bias, DType::Bf16)),
            a_by_dtype: HashMap::new(),
            w_by_dtype: HashMap::new(),
            reference: None,
            scored: Vec::new(),
            sample,
            sampled,
        })
    }

    pub fn problem(&self) -> &Arc<Problem> {
        &self.problem
    }

    pub fn sample(&self) -> &TileSample {
        &self.sample
    }

    /// Whether the reference, once computed, is zero everywhere.
    pub(crate) fn has_zero_reference(&self) -> bool {
        self.reference.as_ref().is_some_and(|reference| is_zero(reference))
    }

    pub fn graph(&mut self, case: &MatmulCase) -> Graph {
        let mut graph = Graph::default();
        let a = self
            .a_by_dtype
            .entry(case.a_dtype)
            .or_insert_with(|| Operand::new(Arc::clone(&self.a), case.a_dtype));
        let w = self.w_by_dtype.entry(case.w_dtype).or_insert_with(|| {
            Operand::sampled(
                Arc::clone(&self.w),
                case.w_dtype,
                self.sampled.then(|| self.sample.tile_columns.clone()),
            )
        });
        let (a, w) = (graph.input(a), graph.input(w));
        let bias = self.bias.as_ref().map(|bias| graph.input(bias));
        let output = graph.push(Op::Matmul { a, w, bias, case: *case });
        graph.output(output);
        graph
    }

    /// Scores the output of [`Self::graph`]. `worst_at` is a place in the whole output.
    pub fn score(&mut self, outputs: &[Tensor]) -> Result<Accuracy> {
        /// Outputs are remembered up to this many values in all.
        const REMEMBERED_VALUES: usize = 16 << 20;
        let columns = self.w.cols();
        let output = only_output(outputs, self.a.rows() * columns)?;
        if let Some((_, accuracy)) = self.scored.iter().find(|(earlier, _)| earlier == output) {
            return Ok(accuracy.clone());
        }
        let reference = self.reference.get_or_insert_with(|| {
            let mut reference =
                product(view(self.a.data(), self.a.cols()), view(self.w.data(), columns));
            let bias = self.bias.iter().flat_map(|bias| bias.tensor().data());
            reference.iter_mut().zip(bias.cycle()).for_each(|(sum, &bias)| *sum += f64::from(bias));
            if is_zero(&reference) {
                console::note(format_args!(
                    "warning: the reference of {} is all zero, so its errors say nothing about precision",
                    shape_key(&self.problem)
                ));
            }
            reference
        });
        let mut accuracy = Accuracy::of(output.data(), reference, columns);
        accuracy.worst_at =
            accuracy.worst_at.map(|[row, col]| [self.sample.rows[row], self.sample.columns[col]]);
        if (self.scored.len() + 1) * output.data().len() <= REMEMBERED_VALUES {
            self.scored.push((output.clone(), accuracy.clone()));
        }
        Ok(accuracy)
    }
}

fn is_zero(values: &[f64]) -> bool {
    values.iter().all(|&value| value == 0.0)
}
