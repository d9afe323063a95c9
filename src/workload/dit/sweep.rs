//! Variants of the DiT as a workload: one row for each, with every stage's figures inside it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::device::{Builder, Forecast, Layout, Weights, activation};
use super::record::{Finished, record_stages, summarise};
use super::score::{StageScore, unpadded};
use super::{Golden, Problem, Stage, Variant};
use crate::backend::{Backend, BackendError, Graph, Operand, TimingPlan};
use crate::hardware::{BackendKind, Card, Grid};
use crate::metrics::Gate;
use crate::report::{Kind, Row, Status};
use crate::tensor::Tensor;
use crate::tensor::files::write_safetensors;
use crate::workload::measure::{measure, rounded};
use crate::workload::{Description, Workload};

/// Up to this many weights (four of GR00T's blocks) stay loaded from one variant to the next.
/// A longer run streams them, stage by stage.
const RESIDENT_WEIGHTS: usize = 140_000_000;

#[derive(Clone)]
pub struct Settings {
    pub gate: Gate,
    pub card: Card,
    pub grid: Grid,
    /// Whether a variant that ttnn would refuse is marked illegal without being run.
    pub validate: bool,
    pub save_outputs: Option<PathBuf>,
}

pub struct DitSweep<'a> {
    problem: &'a Problem,
    golden: Option<&'a Golden>,
    settings: Settings,
    pub(super) layout: Layout<'a>,
    variants: Vec<Variant>,
    weights: Weights,
    /// Added to the report's `results`.
    pub findings: Map<String, Value>,
}

impl<'a> DitSweep<'a> {
    pub fn new(problem: &'a Problem, variants: Vec<Variant>, settings: Settings) -> Result<Self> {
        let depth = problem.architecture().blocks;
        variants.iter().try_for_each(|variant| variant.check_overrides(depth))?;
        Ok(Self {
            problem,
            golden: None,
            layout: Layout::new(problem, settings.grid, settings.card.clone()),
            settings,
            variants,
            weights: Weights::default(),
            findings: Map::new(),
        })
    }

    /// Until this is called, the cases can only be listed.
    pub fn scored_against(self, golden: &'a Golden) -> Self {
        Self { golden: Some(golden), ..self }
    }

    pub fn check_outputs_writable(&self) -> Result<()> {
        let mut paths = self.variants.iter().filter_map(|variant| self.outputs_path(variant));
        paths.try_for_each(|path| crate::output::check_writable(&path))
    }

    fn golden(&self) -> Result<&'a Golden, BackendError> {
        self.golden
            .ok_or_else(|| BackendError::Failed("the reference has not been computed".into()))
    }

    fn outputs_path(&self, variant: &Variant) -> Option<PathBuf> {
        Some(
            self.settings
                .save_outputs
                .as_ref()?
                .join(format!("{}.safetensors", variant.file_stem())),
        )
    }

    fn keeps_weights(&self) -> bool {
        let count = |&stage: &Stage| -> usize {
            let shapes =
                stage.layers().iter().map(|&part| self.problem.architecture().shape(stage, part));
            shapes.map(|[outputs, inputs]| outputs * inputs).sum()
        };
        self.problem.stages.iter().map(count).sum::<usize>() <= RESIDENT_WEIGHTS
    }

    /// A variant's row before it runs.
    pub(super) fn planned(&self, variant: &Variant) -> Row {
        let (problem, layout) = (self.problem, &self.layout);
        let id = format!("variant_{}", variant.name);
        let mut row = Row::planned(id, problem.label(), json!({ "variant": variant }));
        let forecast = |&stage| layout.forecast(stage, variant);
        let forecasts: Vec<Forecast> = problem.stages.iter().map(forecast).collect();
        row.times.predicted_us = forecasts.iter().map(|forecast| forecast.predicted_us).sum();
        let weight_bytes: f64 = forecasts.iter().map(|forecast| forecast.weight_bytes).sum();
        row.set("weight_MB", rounded(weight_bytes / 1e6, 2));
        row.set(
            "extrapolated",
            forecasts.iter().find_map(|forecast| forecast.extrapolated.as_ref()),
        );
        for (&stage, forecast) in problem.stages.iter().zip(&forecasts) {
            row.set(&problem.architecture().key(stage), forecast);
        }
        let refusal = forecasts.into_iter().find_map(|forecast| forecast.refusal);
        if let Some(reason) = refusal.filter(|_| self.settings.validate) {
            row.fail(Status::Illegal, reason);
        }
        row
    }

    /// Runs a variant through every stage, and fills in its planned row.
    pub(super) fn evaluate(
        &mut self,
        variant: &Variant,
        row: &mut Row,
        backend: &mut dyn Backend,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        if backend.platform().backend() == BackendKind::Emulator {
            let layout = &self.layout;
            let reasons =
                self.problem.stages.iter().flat_map(|&stage| layout.unverified(stage, variant));
            let reasons: Vec<String> = reasons.collect::<BTreeSet<_>>().into_iter().collect();
            row.set("verified", reasons.is_empty());
            row.set("unverified", (!reasons.is_empty()).then(|| reasons.join("; ")));
        }
        let mut finished = Vec::new();
        let outcome = self.run_stages(variant, backend, timing, &mut finished);
        // The stages before a fault keep their figures.
        record_stages(self.problem, row, &finished);
        outcome?;
        summarise(self.problem, row, &finished);
        if let Some(path) = self.outputs_path(variant).filter(|_| backend.platform().computes()) {
            let name =
                |done: &Finished| format!("{}{}.out", self.problem.prefix(done.step), done.stage);
            let outputs: Vec<_> = finished.iter().map(|done| (name(done), &done.out)).collect();
            // A disk that is full for this variant is full for the next.
            write_safetensors(&path, &outputs, &[])
                .map_err(|error| BackendError::Unusable(format!("{error:#}")))?;
        }
        Ok(())
    }

    fn run_stages(
        &mut self,
        variant: &Variant,
        backend: &mut dyn Backend,
        timing: TimingPlan,
        finished: &mut Vec<Finished>,
    ) -> Result<(), BackendError> {
        let (problem, layout, golden) = (self.problem, &self.layout, self.golden()?);
        let computes = backend.platform().computes();
        let mut carried: Vec<Option<Operand>> = vec![None; problem.steps.len()];
        for (&stage, targets) in problem.stages.iter().zip(&golden.targets) {
            if !self.keeps_weights() {
                self.weights.release();
            }
            for (step, target) in targets.iter().enumerate() {
                let input =
                    carried[step].take().unwrap_or_else(|| activation(&target.input, layout.rows));
                let mut builder = Builder { problem, layout, variant, weights: &mut self.weights };
                let graph = builder.build(&[(stage, &input, &target.modulation)])?;

                let mut row = Row::planned(String::new(), String::new(), ());
                let mut first_score = None;
                let outputs = measure(&mut row, backend, &graph, timing, |outputs| {
                    let score = StageScore::of(outputs, input.tensor(), target)?;
                    // Outputs that changed under timing meet the gate wherever they stand.
                    let is_gated = problem.is_judged(stage) || first_score.is_some();
                    let verdict = score.verdict(is_gated.then_some(&self.settings.gate));
                    first_score.get_or_insert(score);
                    Ok(verdict)
                })
                .map_err(|error| blamed_on(stage, error))?;

                let padded = outputs.into_iter().next().filter(|_| computes);
                let out = padded.as_ref().map(|out| unpadded(out, &target.out)).transpose()?;
                carried[step] =
                    padded.filter(|_| problem.chain).map(|out| Operand::new(out, input.dtype()));
                let score = first_score.unwrap_or_else(|| StageScore::unscored(target));
                finished.push(Finished {
                    stage,
                    step,
                    score,
                    row,
                    out: out.unwrap_or(Tensor::zeros([0])),
                });
            }
        }
        Ok(())
    }
}

fn blamed_on(stage: Stage, mut error: BackendError) -> BackendError {
    use BackendError::{Crash, Failed, Hang, Illegal};
    if let Illegal(reason) | Failed(reason) | Hang(reason) | Crash(reason) = &mut error {
        *reason = format!("{stage}: {reason}");
    }
    error
}

impl Workload for DitSweep<'_> {
    fn describe(&self) -> Description {
        let problem = self.problem;
        Description {
            kind: Kind::DitBlock,
            identity: json!([
                problem.model.identity(),
                problem.summary(),
                self.golden.map(|golden| golden.fingerprint(problem)),
                self.variants,
                self.settings.gate,
            ]),
            made_up: problem.made_up(),
            notes: self.golden.map(|golden| golden.notes(problem)).unwrap_or_default(),
        }
    }

    fn plan(&self) -> Vec<Row> {
        self.variants.iter().map(|variant| self.planned(variant)).collect()
    }

    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Backend,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        self.evaluate(&self.variants[row.index].clone(), row, backend, timing)
    }

    /// A run that streams its weights has no one graph, and keeps its first times.
    fn graph(
        &mut self,
        index: usize,
        _backend: &dyn Backend,
    ) -> Result<Option<Graph>, BackendError> {
        if !self.keeps_weights() {
            return Ok(None);
        }
        let (problem, layout) = (self.problem, &self.layout);
        let targets = self.golden()?.targets.iter().map(|targets| &targets[0]);
        let inputs: Vec<Operand> =
            targets.clone().map(|target| activation(&target.input, layout.rows)).collect();
        let calls = problem.stages.iter().zip(&inputs).zip(targets);
        let calls: Vec<_> =
            calls.map(|((&stage, input), target)| (stage, input, &target.modulation)).collect();
        let mut builder =
            Builder { problem, layout, variant: &self.variants[index], weights: &mut self.weights };
        Ok(Some(builder.build(&calls)?))
    }

    fn results(&self) -> Map<String, Value> {
        let mut results =
            self.golden.map(|golden| golden.results(self.problem)).unwrap_or_default();
        results.insert("model".into(), self.problem.summary());
        results.extend(self.findings.clone());
        results
    }
}
