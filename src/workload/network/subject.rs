//! What the job needs to know of a network and its input.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Assessment, Graph};
use crate::hardware::{MatmulConfig, Spec};
use crate::metrics::Limits;
use crate::models::Network;
use crate::ops::Matrix;
use crate::precision::plan::{Outlook, Tactics};
use crate::precision::{Findings, Lowering, Stage};
use crate::record::{AnyKeys, Breakdown, Keys, ProjectionConfigs, Results, Row, VariantKeys};
use crate::tensor::Tensor;
use crate::workload::Overview;

/// The tensors of one file of `--save-outputs`.
pub type NamedOutputs = Vec<(String, Arc<Tensor>)>;

/// The job lowers, checks, records and plans. Its subject says in which order the stages run, and
/// what they are scored against.
pub trait Subject: Sized {
    type Keys: VariantKeys + Keys + Clone + Serialize + DeserializeOwned + Into<AnyKeys>;
    /// Whether `--save-outputs` also keeps [`Self::reference_outputs`].
    const SAVES_REFERENCE: bool = false;
    /// Whether [`Self::run_together`] is much faster than its runs would be in turn.
    const SHARES_WEIGHTS: bool = false;

    fn label(&self) -> String;

    /// The stages that run, as the card takes them.
    fn stages(&self) -> &[Stage];

    /// Every stage that an override may name.
    fn whole_model(&self) -> Result<Vec<Stage>> {
        Ok(self.stages().into())
    }

    /// Estimates the host memory that the reference and then one variant take.
    fn host_bytes(&self, saves_outputs: bool) -> usize;

    /// Runs the reference. Until then the cases can only be listed.
    fn prepare(&mut self) -> Result<()>;

    /// The same, and it may prepare a `twin` with the same weights on its way through them.
    fn prepare_beside(&mut self, _twin: &mut Self) -> Result<()> {
        self.prepare()
    }

    /// Its `identity` is a list.
    fn describe(&self) -> Overview;

    /// Fills in the row's stages and its predicted time.
    fn forecast(
        &self,
        row: &mut Row<Self::Keys>,
        lowered: &[(Stage, Assessment)],
        lowering: &Lowering,
    );

    /// Runs, scores and times one variant. It returns what there is to save.
    fn run(
        &self,
        row: &mut Row<Self::Keys>,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        timing: TimingPlan,
        gate: &Limits,
    ) -> Result<NamedOutputs, BackendError>;

    /// Scores one variant on several inputs of the same network.
    fn run_together(
        runs: &mut [VariantRun<Self>],
        executor: &mut dyn Executor,
    ) -> Result<(), BackendError> {
        runs.iter_mut().try_for_each(|VariantRun { subject, row, lowered, gate }| {
            subject.run(row, lowered, executor, TimingPlan::UNTIMED, gate).map(drop)
        })
    }

    fn reference_outputs(&self) -> Result<NamedOutputs> {
        Ok(Vec::new())
    }

    /// A variant as one graph, if all of its weights stay on the card.
    fn whole_graph(&self, _lowered: &[Stage]) -> Result<Option<Graph>> {
        Ok(None)
    }

    fn results(&self, plan: Option<Findings>) -> Results;

    fn planning(&self) -> Result<Planning<'_>>;

    /// The share of a variant's squared error that each part adds, if it has several parts.
    fn error_by_part(&self, _lowered: &[Stage], _: &mut dyn Executor) -> Result<Breakdown> {
        Ok(Breakdown::new())
    }

    /// Tells its input from any other.
    fn input_checksum(&self) -> u32;
}

/// A variant that is about to run on one subject.
pub struct VariantRun<'a, S: Subject> {
    pub subject: &'a S,
    pub row: &'a mut Row<S::Keys>,
    pub lowered: Vec<Stage>,
    pub gate: &'a Limits,
}

/// What the planner needs of a subject whose reference has run.
pub struct Planning<'a> {
    pub network: &'a dyn Network,
    /// The exact stages on which sensitivity is measured.
    pub stages: Vec<Stage>,
    /// These three are the reference's, as [`Sampled`](crate::precision::plan::Sampled) has them.
    pub states: Vec<&'a [f32]>,
    pub first_guess: &'a [f32],
    pub weights: Option<Matrix>,
    pub tactics: Tactics,
    /// Only a model that gives logits has this.
    pub outlook: Option<Outlook>,
}

/// The configs of the stage's matmuls whose step is `wanted`.
pub fn configs(stage: &Stage, wanted: impl Fn(usize) -> bool) -> ProjectionConfigs {
    let given = stage
        .matmuls()
        .filter(|&(step, _, case)| wanted(step) && case.config != MatmulConfig::Auto);
    given.map(|(_, projection, case)| (projection.into(), case.config)).collect()
}

/// The host memory that the largest of the stages takes while it runs. Weights are held as read, as
/// laid out and as converted, and the reference's results are f64.
pub fn graph_bytes(stages: &[Stage]) -> usize {
    let bytes = |stage: &Stage| {
        let program = &stage.graph.program;
        let results = program.steps.iter().flat_map(|step| &step.types.outputs);
        let values: usize = program.inputs.iter().chain(results).map(Spec::values).sum();
        3 * values * size_of::<f32>() / stage.chunks()
    };
    stages.iter().map(bytes).max().unwrap_or(0)
}
