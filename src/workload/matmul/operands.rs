//! One shape's operands and f64 reference, made once for all the settings tried on it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Problem, TileSample, shape_key};
use crate::graph::{Graph, Operand};
use crate::hardware::{self, Activation, DType, Matmul, Preset, Spec};
use crate::metrics::Accuracy;
use crate::ops::matmul::{a_spec, w_spec};
use crate::sweep::file::distinct;
use crate::tensor::Tensor;
use crate::workload::Check;
use crate::workload::Conditions;
use crate::workload::measurement::only_output;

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

/// Refuses a case whose operands cannot be made.
pub fn check_operands(problem: &Problem, case: &Matmul, conditions: &Conditions) -> Result<()> {
    ensure!(
        case.batch == 1 || problem.inputs.makes_up_activations(),
        "a batch needs made-up activations; --activations gives one matrix for each weight"
    );
    let may_sample = problem.inputs.can_be_sampled() || conditions.check == Check::None;
    check_size([case.batch * case.m, case.k, case.n], 1, may_sample && conditions.samples())
}

/// Returns about the most bytes that scoring these cases of a shape holds.
pub fn peak_bytes(problem: &Problem, cases: &[Matmul], sampled: bool) -> usize {
    let formats = |of: fn(&Matmul) -> DType| distinct(cases.iter().map(of)).len();
    let dtypes = [formats(|case| case.a_dtype), formats(|case| case.w_dtype)];
    let [m, k, n] = problem.dims;
    let is_made_up = problem.inputs.can_be_sampled();
    let sample = TileSample::new(m, n, (sampled && is_made_up).then_some(0));
    let entries = if sampled && is_made_up { 1 } else { cases[0].batch };
    let (rows, columns) = (entries * sample.rows.len(), sample.columns.len());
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
    activation: Option<Activation>,
    a: Arc<Tensor>,
    w: Arc<Tensor>,
    bias: Option<Operand>,
    /// The activations (0) and the weights (1) in each format, so that each is uploaded once.
    uploaded: HashMap<(usize, DType), Operand>,
    reference: Option<Vec<f64>>,
    /// Outputs that have been scored. Many configs give the same bits, and comparing is the cheaper.
    scored: Vec<(Tensor, Accuracy)>,
}

impl Operands {
    /// Only the emulator can run `sampled` operands, which hold the first entry of a batch. The
    /// user's own tensors are never sampled.
    pub fn of(
        problem: &Arc<Problem>,
        batch: usize,
        activation: Option<Activation>,
        seed: u64,
        sampled: bool,
    ) -> Result<Self> {
        let [m, k, n] = problem.dims;
        let sampled = sampled && problem.inputs.can_be_sampled();
        let entries = if sampled { 1 } else { batch };
        check_size([entries * m, k, n], 1, sampled)?;
        let sample = TileSample::new(m, n, sampled.then_some(seed));
        let bias = problem.bias.then(|| problem.inputs.distribution.bias(seed, &sample.columns));
        let of_entry = |entry| sample.rows.iter().map(move |row| entry * m + row);
        let rows: Vec<usize> = (0..entries).flat_map(of_entry).collect();
        let a = problem.inputs.activations(seed, &rows, k)?;
        Ok(Self {
            activation,
            problem: Arc::clone(problem),
            a: Arc::new(a.reshape([1, entries, sample.rows.len(), k])?),
            w: Arc::new(problem.inputs.weights(seed, k, &sample.columns)?),
            bias: bias.map(|bias| Operand::new(bias, DType::Bf16)),
            uploaded: HashMap::new(),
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

    /// Returns how many tiles of the output are scored.
    pub fn tiles(&self) -> usize {
        self.a.batch() * self.sample.tiles()
    }

    /// Says whether the reference, once computed, is zero everywhere.
    pub fn has_zero_reference(&self) -> bool {
        self.reference.as_ref().is_some_and(|reference| is_zero(reference))
    }

    pub fn product(&mut self, case: &Matmul) -> Result<Graph> {
        let mut graph = Graph::default();
        let mut inputs = Vec::new();
        let operands = [(&self.a, a_spec(case)), (&self.w, w_spec(case))];
        for (role, (tensor, Spec { format, memory, .. })) in operands.into_iter().enumerate() {
            let dtype = format.as_operand()?;
            let tile_columns =
                (self.sampled && role == 1).then(|| self.sample.tile_columns.clone());
            let make = || Operand::sampled(Arc::clone(tensor), dtype, tile_columns);
            let operand = self.uploaded.entry((role, format)).or_insert_with(make);
            inputs.push(graph.input_in(operand, memory));
        }
        inputs.extend(self.bias.as_ref().map(|bias| graph.input(bias)));
        let output = graph.apply(Matmul { bias: self.bias.is_some(), ..*case }, inputs)?;
        graph.output(output);
        Ok(graph)
    }

    fn compute_reference(&mut self) -> Result<Vec<f64>> {
        let any_setting = Matmul::new(self.problem.dims, DType::Bf16, Preset::Hifi4Fp32.compute());
        let batch = self.a.batch();
        let task = Matmul {
            batch,
            broadcast: (batch > 1).then_some(hardware::Operand::Weights),
            fused_activation: self.activation,
            ..any_setting
        };
        let (reference, _) = self.product(&task)?.reference()?.into_raw_vec_and_offset();
        if is_zero(&reference) {
            log::warn!(
                "the reference of {} is all zero, so its errors say nothing about precision",
                shape_key(&self.problem)
            );
        }
        Ok(reference)
    }

    /// Scores the output of their product. `worst_at` is a place in the whole output.
    pub fn score(&mut self, outputs: &[Tensor]) -> Result<Accuracy> {
        /// Outputs are remembered up to this many values in all.
        const REMEMBERED_VALUES: usize = 16 << 20;
        let columns = self.w.cols();
        let output = only_output(outputs, self.a.batch() * self.a.rows() * columns)?;
        if let Some((_, accuracy)) = self.scored.iter().find(|(earlier, _)| earlier == output) {
            return Ok(accuracy.clone());
        }
        let reference = self.reference.take().map_or_else(|| self.compute_reference(), Ok)?;
        let reference = self.reference.insert(reference);
        let mut accuracy = Accuracy::of(output.data(), reference, columns);
        // Unsampled rows already have their places, which run through the whole batch.
        let whole_row = |row: usize| if self.sampled { self.sample.rows[row] } else { row };
        accuracy.worst_at =
            accuracy.worst_at.map(|[row, col]| [whole_row(row), self.sample.columns[col]]);
        if (self.scored.len() + 1) * output.data().len() <= REMEMBERED_VALUES {
            self.scored.push((output.clone(), accuracy.clone()));
        }
        Ok(accuracy)
    }
}

fn is_zero(values: &[f64]) -> bool {
    values.iter().all(|&value| value == 0.0)
}
