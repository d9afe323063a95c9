//! One shape's operands and reference, made once for all the settings tried on it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::GraphCase;
use crate::graph::{Graph, Operand};
use crate::hardware::{DType, Spec};
use crate::metrics::{Accuracy, Measure};
use crate::tensor::Tensor;
use crate::workload::{Conditions, GatedAccuracy};

/// Scored outputs are remembered up to this many values in all.
pub(super) const REMEMBERED_VALUES: usize = 16 << 20;

/// This is an output's accuracy, and its workload's own measure of it.
type CaseScore = (GatedAccuracy, Option<f64>);

pub struct Bench<C: GraphCase> {
    pub shape: String,
    /// Each input comes with its operand in each format, so that each is uploaded once.
    inputs: Vec<(Arc<Tensor>, HashMap<DType, Operand>)>,
    reference: Vec<C::Exact>,
    /// Many settings give the same bits, and comparing them is cheaper than scoring them.
    scored: Vec<(Tensor, CaseScore)>,
}

impl<C: GraphCase> Bench<C> {
    pub fn new(shape: String) -> Self {
        Self { shape, inputs: Vec::new(), reference: Vec::new(), scored: Vec::new() }
    }

    /// Returns the case's graph. An input of another size than the last case's is made again, and
    /// a new first input means another sample, with its own reference.
    pub fn graph(&mut self, case: &C, conditions: &Conditions) -> Result<Graph> {
        let mut graph = Graph::default();
        graph.program = case.program(conditions)?;
        let pairs = self.inputs.iter().zip(&graph.program.inputs);
        match pairs.take_while(|((tensor, _), spec)| tensor.shape() == spec.shape).count() {
            0 => *self = Self::new(self.shape.clone()),
            same => self.inputs.truncate(same),
        }
        for (input, &Spec { format, .. }) in graph.program.inputs.iter().enumerate() {
            if input == self.inputs.len() {
                self.inputs.push((case.tensor(input, conditions)?, HashMap::new()));
            }
            let (tensor, formats) = &mut self.inputs[input];
            let operand = formats.entry(format).or_insert_with(|| {
                let of_weights = case.sample(conditions).filter(|_| input > 0);
                let tile_columns = of_weights.and_then(|sample| sample.tile_columns);
                Operand::sampled(Arc::clone(tensor), format, tile_columns)
            });
            graph.operands.push(operand.clone());
        }
        Ok(graph)
    }

    /// Says whether the reference, once computed, is zero everywhere.
    pub fn has_zero_reference(&self) -> bool {
        !self.reference.is_empty() && self.reference.iter().all(|&value| value.into() == 0.0)
    }

    /// Scores the outputs of the case's graph. `worst_at` is a place in the whole output.
    pub fn score(
        &mut self,
        case: &C,
        graph: &Graph,
        outputs: &[Tensor],
        conditions: &Conditions,
    ) -> Result<CaseScore> {
        let output = case.comparable(outputs)?;
        if let Some((_, score)) = self.scored.iter().find(|(earlier, _)| *earlier == *output) {
            return Ok(score.clone());
        }
        if self.reference.is_empty() {
            self.reference = case.reference(graph, conditions)?;
            if self.has_zero_reference() {
                let shape = &self.shape;
                log::warn!(
                    "the reference of {shape} is all zero, so its errors say nothing about precision"
                );
            }
        }
        let (values, expected) = (output.data(), self.reference.len());
        ensure!(values.len() == expected, "expected {expected} values, but got {}", values.len());
        let mut accuracy = Accuracy::of(values, &self.reference, output.cols());
        if let Some(([row, column], sample)) = accuracy.worst_at.zip(case.sample(conditions)) {
            accuracy.worst_at = Some([sample.whole_row(row), sample.columns[column]]);
        }
        let own = C::own_figure(values, &self.reference);
        // A constant output has no PCC, which must not let it pass where closer ones fail.
        let is_flat = accuracy.pcc.is_none() && Accuracy::varies(&self.reference);
        let uncorrelated = is_flat.then_some((Measure::Pcc, Some(0.0)));
        let figures = Vec::from_iter(own.into_iter().chain(uncorrelated));
        let gated = GatedAccuracy::judged(accuracy, &figures, &conditions.gate);
        let score = (gated, own.and_then(|(_, value)| value));
        if (self.scored.len() + 1) * values.len() <= REMEMBERED_VALUES {
            self.scored.push((output.into_owned(), score.clone()));
        }
        Ok(score)
    }
}
