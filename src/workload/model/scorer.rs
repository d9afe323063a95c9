//! What scoring a whole model's variants needs of its weights and its input.

use anyhow::Result;
use serde_json::Value;

use crate::backend::Executor;
use crate::metrics::{Limits, Measure};
use crate::precision::plan::Tactics;
use crate::precision::{Stage, Variant};
use crate::record::{Breakdown, ModelKeys, ModelResults, Row};
use crate::workload::network::{NamedOutputs, Planning};

pub trait Scorer {
    /// Says why a run has no figure for `measure`, if it has none.
    fn lacks(&self, measure: Measure) -> Option<&'static str>;

    /// Estimates the host memory that the states of the reference and of one variant take.
    fn host_bytes(&self, stages: &[Stage], saves_outputs: bool) -> usize;

    /// Tells its input from any other.
    fn input_checksum(&self) -> u32;

    /// Runs the reference, which the methods below need. Returns what tells its weights from any others.
    fn prepare(&mut self) -> Result<Value>;

    /// Runs a variant, scores its row, and returns what there is to save.
    fn score(
        &self,
        row: &mut Row<ModelKeys>,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        gate: &Limits,
    ) -> Result<NamedOutputs>;

    fn reference_outputs(&self) -> Result<NamedOutputs>;

    /// Fills in what the report says of the reference, if that has run.
    fn describe(&self, results: &mut ModelResults);

    fn planning(&self, stages: &[Stage]) -> Result<Planning<'_>>;

    /// The share of a variant's squared error that each part adds, if the model has several parts.
    fn error_by_part(&self, _lowered: &[Stage], _: &mut dyn Executor) -> Result<Breakdown> {
        Ok(Breakdown::new())
    }
}

/// A run takes seconds, so a plan makes few. They aim well below the budget, since another input has
/// another error.
pub fn tactics(stages: &[Stage]) -> Tactics {
    /// Up to this many multiply-adds, a run takes so little time that no uniform variant is skipped.
    const CHEAP_RUN: usize = 1 << 31;
    let matmuls = stages.iter().flat_map(Stage::matmuls);
    let work: usize = matmuls.map(|(.., case)| case.m * case.k * case.n).sum();
    Tactics {
        bases: vec![Variant { name: "precise_matmuls".into(), ..Variant::default() }],
        mixes: 2,
        most_mixes: 4,
        aim: 0.85,
        near_enough: 0.75,
        hopeless: if work > CHEAP_RUN { 1.75 } else { f64::INFINITY },
    }
}
