//! A whole model as the subject of a network's job.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::scorer::Scorer;
use super::{forecast, timing};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Assessment;
use crate::hardware::BackendKind;
use crate::metrics::{Figure, Limits, Measure};
use crate::precision::{Findings, Lowering, Stage};
use crate::record::{Breakdown, Kind, ModelKeys, ModelResults, Results, Row};
use crate::sweep::gate::GateKind;
use crate::workload::Overview;
use crate::workload::network::{NamedOutputs, Planning, Subject, graph_bytes};

pub const DEFAULT_VARIANTS: &str = include_str!("../../../sweeps/model.toml");

/// Errors add up over a model's layers, so its gate is wider than one matmul's.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelGate;

impl GateKind for ModelGate {
    const DEFAULTS: &'static [Figure] = &[
        (Measure::Pcc, Some(0.99)),
        (Measure::RelL2, Some(0.15)),
        (Measure::Gain, None),
        (Measure::Kl, Some(0.02)),
        (Measure::Top1Agreement, None),
        (Measure::Perplexity, None),
    ];
}

#[derive(Default)]
pub struct WholeModel {
    /// It names what runs, such as `llama, 30 layers of 576, 512 rows`.
    pub label: String,
    /// The length of a decoder's input, and the sliding window that limits it.
    pub tokens: Option<usize>,
    pub most_tokens: Option<usize>,
    /// Whether it is a whole robot policy, and which of its observations a plan holds out.
    pub is_policy: bool,
    pub input_name: String,
    pub notes: Vec<String>,
    pub(in crate::workload) made_up: Vec<String>,
    pub(in crate::workload) left_out: Vec<String>,
    pub(in crate::workload) stages: Vec<Stage>,
    /// Without this, the model is only timed.
    pub(in crate::workload) scorer: Option<Box<dyn Scorer>>,
    pub(in crate::workload) weights_identity: Value,
}

impl WholeModel {
    /// Says why a run has no figure for `measure`, if it has none.
    pub fn lacks(&self, measure: Measure) -> Option<&'static str> {
        self.scorer.as_ref()?.lacks(measure)
    }

    fn rate(&self, us: Option<f64>) -> Option<f64> {
        us.filter(|_| self.is_policy).map(|us| 1e6 / us)
    }

    fn scorer(&self) -> Result<&dyn Scorer> {
        self.scorer.as_deref().context("a plan needs an input")
    }
}

impl Subject for WholeModel {
    type Keys = ModelKeys;
    const SAVES_REFERENCE: bool = true;

    fn label(&self) -> String {
        self.label.clone()
    }

    fn stages(&self) -> &[Stage] {
        &self.stages
    }

    fn host_bytes(&self, saves_outputs: bool) -> usize {
        let states = self.scorer.as_ref().map(|own| own.host_bytes(&self.stages, saves_outputs));
        states.map_or(0, |states| states + graph_bytes(&self.stages))
    }

    fn prepare(&mut self) -> Result<()> {
        if let Some(scorer) = &mut self.scorer {
            self.weights_identity = scorer.prepare()?;
        }
        Ok(())
    }

    fn describe(&self) -> Overview {
        let stages =
            self.stages.iter().map(|own| json!([own.graph.program, own.repeats, own.tries_l1]));
        let input = json!([self.input_checksum(), self.lacks(Measure::Perplexity)]);
        Overview {
            kind: Kind::Model,
            identity: json!([Vec::from_iter(stages), self.weights_identity, input]),
            made_up: self.made_up.clone(),
            notes: self.notes.clone(),
        }
    }

    fn forecast(
        &self,
        row: &mut Row<ModelKeys>,
        lowered: &[(Stage, Assessment)],
        lowering: &Lowering,
    ) {
        let portions = forecast::portions(lowered.iter().map(|(stage, _)| stage));
        forecast::fill(&mut row.keys, &portions, lowering);
        row.times = forecast::total(&row.keys.layers);
        row.keys.predicted_inferences_per_s = self.rate(row.times.predicted_us);
    }

    fn run(
        &self,
        row: &mut Row<ModelKeys>,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        timing: TimingPlan,
        gate: &Limits,
    ) -> Result<NamedOutputs, BackendError> {
        let platform = executor.platform().clone();
        let score = |scorer: &dyn Scorer| scorer.score(row, lowered, executor, gate);
        let outputs = self.scorer.as_deref().map(score).transpose()?.unwrap_or_default();
        // Off silicon, a run without a check still shows whether ttnn takes the graphs.
        if platform.is_silicon()
            || platform.backend() == BackendKind::Device && self.scorer.is_none()
        {
            timing::measure(row, lowered, executor, timing)?;
            row.keys.inferences_per_s = self.rate(row.times.measured_us());
        }
        Ok(outputs)
    }

    fn reference_outputs(&self) -> Result<NamedOutputs> {
        self.scorer.as_ref().map_or(Ok(Vec::new()), |scorer| scorer.reference_outputs())
    }

    fn results(&self, plan: Option<Findings>) -> Results {
        let mut results =
            ModelResults { left_out: self.left_out.clone(), plan, ..Default::default() };
        self.scorer.iter().for_each(|scorer| scorer.describe(&mut results));
        Results::Model(Box::new(results))
    }

    fn planning(&self) -> Result<Planning<'_>> {
        self.scorer()?.planning(&self.stages)
    }

    fn error_by_part(&self, lowered: &[Stage], executor: &mut dyn Executor) -> Result<Breakdown> {
        self.scorer()?.error_by_part(lowered, executor)
    }

    fn input_checksum(&self) -> u32 {
        self.scorer.as_ref().map_or(0, |scorer| scorer.input_checksum())
    }
}
