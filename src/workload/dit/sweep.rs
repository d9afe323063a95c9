//! Variants of the DiT as a workload: one row for each, with every stage's figures inside it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use super::record::{Finished, record_stages, summarise};
use super::score::unpadded;
use super::{Golden, Problem};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Graph, Program, Remark, Stage};
use crate::hardware::{BackendKind, MatmulConfig, Platform};
use crate::models::dit::{Dit, Weights};
use crate::precision::{Chooser, Findings, Variant};
use crate::record::{
    AfterTiming, DitKeys, DitResults, Kind, Lossless, Results, Row, StageKeys, StageScore, Status,
    Verification,
};
use crate::tensor::files::{SAVED_OUTPUTS, write_safetensors};
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::measurement::{rounded, run_and_time};
use crate::workload::{Conditions, Job, Overview};

pub const DEFAULT_VARIANTS: &str = include_str!("../../../sweeps/dit-block.toml");

/// Up to this many weights (four of GR00T's blocks) stay loaded from one variant to the next.
/// A longer run streams them, stage by stage.
const RESIDENT_WEIGHTS: usize = 140_000_000;

pub struct DitSweep<'a> {
    pub(super) problem: &'a Problem,
    golden: Option<&'a Golden>,
    pub conditions: Conditions,
    save_outputs: Option<PathBuf>,
    pub(super) chooser: Chooser,
    pub(super) variants: Vec<Variant>,
    weights: Weights,
    pub load_s: Option<f64>,
    pub(super) plan_findings: Option<Findings>,
}

impl<'a> DitSweep<'a> {
    pub fn of(
        problem: &'a Problem,
        variants: Vec<Variant>,
        conditions: Conditions,
        save_outputs: Option<PathBuf>,
    ) -> Result<Self> {
        let depth = problem.architecture().blocks;
        variants.iter().try_for_each(|variant| variant.check_overrides(depth))?;
        let mut chooser = Chooser::new(conditions.grid, conditions.card.clone());
        chooser.home = conditions.memory;
        Ok(Self {
            problem,
            golden: None,
            chooser,
            conditions,
            save_outputs,
            variants,
            weights: Weights::default(),
            load_s: None,
            plan_findings: None,
        })
    }

    /// Until this is called, the cases can only be listed.
    pub fn scored_against(self, golden: &'a Golden) -> Self {
        Self { golden: Some(golden), ..self }
    }

    pub fn check_outputs_writable(&self) -> Result<()> {
        let paths = self.variants.iter().filter_map(|variant| self.outputs_path(variant));
        crate::output::claim_all(paths, SAVED_OUTPUTS)
    }

    pub(super) fn golden(&self) -> Result<&'a Golden> {
        self.golden.context("the reference has not been computed")
    }

    fn dit<'s>(&'s self, variant: &'s Variant, weights: Option<&'s Weights>) -> Dit<'s> {
        Dit { model: &self.problem.model, variant, chooser: &self.chooser, weights }
    }

    pub(super) fn outline(&self, stage: Stage, variant: &Variant) -> Result<Program> {
        let call = self.problem.call(stage, &self.problem.steps[0].input, None);
        Ok(self.dit(variant, None).graph(&[call])?.program)
    }

    fn outputs_path(&self, variant: &Variant) -> Option<PathBuf> {
        Some(self.save_outputs.as_ref()?.join(format!("{}.safetensors", variant.file_stem())))
    }

    fn keeps_weights(&self) -> bool {
        let count = |&stage: &Stage| -> usize {
            let shapes =
                stage.layers().iter().map(|&part| self.problem.architecture().shape(stage, part));
            shapes.map(|[outputs, inputs]| outputs * inputs).sum()
        };
        !self.chooser.home.is_in_l1()
            && self.problem.stages.iter().map(count).sum::<usize>() <= RESIDENT_WEIGHTS
    }

    /// Returns a variant's row before it runs.
    pub(super) fn planned(&self, variant: &Variant) -> Row<DitKeys> {
        let id = format!("variant_{}", variant.name);
        let keys = DitKeys { variant: Some(variant.clone()).into(), ..DitKeys::default() };
        let mut row = Row::planned(id, self.problem.label(), keys);
        if let Err(error) = self.forecast(variant, &mut row) {
            row.fail(Status::Illegal, format!("{error:#}"));
        }
        row
    }

    fn forecast(&self, variant: &Variant, row: &mut Row<DitKeys>) -> Result<()> {
        let (keys, mut weight_bytes, mut refusal) = (&mut *row.keys, 0.0, None);
        for &stage in &self.problem.stages {
            let program = self.outline(stage, variant)?;
            let assessment = program.assess(self.chooser.grid, &self.chooser.card);
            let placed = |Remark { step, reason }| format!("{stage} {step}: {reason}");
            refusal = refusal.or(assessment.refusal.map(placed));
            keys.extrapolated = keys.extrapolated.take().or(assessment.extrapolated.map(placed));
            weight_bytes += program.sites().map(|(.., case)| case.weight_bytes()).sum::<f64>();
            let configs = program.sites().map(|(_, site, case)| (site, case.config));
            let planned = StageKeys {
                predicted_us: assessment.predicted_us,
                hoisted_predicted_us: assessment.hoisted_predicted_us,
                configs: configs.filter(|&(_, config)| config != MatmulConfig::Auto).collect(),
                outcome: None,
            };
            keys.stages.insert(self.problem.architecture().key(stage), planned);
        }
        keys.weight_mb = Some(rounded(weight_bytes / 1e6, 2));
        row.times.predicted_us = keys.stages.values().map(|stage| stage.predicted_us).sum();
        if let Some(reason) = refusal.filter(|_| self.conditions.validate) {
            row.fail(Status::Illegal, reason);
        }
        Ok(())
    }

    /// Runs a variant through every stage, and fills in its planned row.
    pub(super) fn evaluate(
        &mut self,
        variant: &Variant,
        row: &mut Row<DitKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        if executor.platform().backend() == BackendKind::Emulator {
            let outlines = self.problem.stages.iter().map(|&stage| self.outline(stage, variant));
            row.keys.verification = Some(Verification::of(&outlines.collect::<Result<Vec<_>>>()?));
        }
        let mut finished = Vec::new();
        let outcome = self.run_stages(variant, executor, timing, &mut finished);
        // The stages before a fault keep their figures.
        record_stages(self.problem, row, &finished);
        outcome?;
        summarise(self.problem, row, &finished);
        if let Some(path) = self.outputs_path(variant).filter(|_| executor.platform().computes()) {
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
        executor: &mut dyn Executor,
        timing: TimingPlan,
        finished: &mut Vec<Finished>,
    ) -> Result<(), BackendError> {
        let (problem, golden) = (self.problem, self.golden()?);
        let computes = executor.platform().computes();
        let mut carried: Vec<Option<Tensor>> = vec![None; problem.steps.len()];
        for (&stage, targets) in problem.stages.iter().zip(&golden.targets) {
            if !self.keeps_weights() {
                self.weights.release();
            }
            for (step, target) in targets.iter().enumerate() {
                let input = carried[step].take().unwrap_or_else(|| target.input.map(round_to_bf16));
                let call = problem.call(stage, &input, Some(&target.modulation));
                let graph = self.dit(variant, Some(&self.weights)).graph(&[call])?;
                let mut row = Row::planned(String::new(), String::new(), AfterTiming::default());
                let mut first_score = None;
                let outputs = run_and_time(&mut row, executor, &graph, timing, |outputs| {
                    let score = StageScore::of(outputs, &input, target)?;
                    // A second call means that timing changed the bits, so any stage is then gated.
                    let is_gated = problem.is_judged(stage) || first_score.is_some();
                    let gated = score.judged(is_gated.then_some(&self.conditions.gate));
                    first_score.get_or_insert(score);
                    Ok(gated)
                })
                .map_err(|error| error.within(stage))?;

                let padded = outputs.into_iter().next().filter(|_| computes);
                let out = padded.as_ref().map(|out| unpadded(out, &target.out)).transpose()?;
                carried[step] = padded.filter(|_| problem.chain);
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

impl Job for DitSweep<'_> {
    type Keys = DitKeys;

    fn describe(&self) -> Overview {
        let problem = self.problem;
        Overview {
            kind: Kind::DitBlock,
            identity: json!([
                problem.model.identity(),
                problem.model_summary(),
                self.golden.map(|golden| golden.fingerprint(problem)),
                self.variants,
                self.conditions.gate,
            ]),
            made_up: problem.made_up(),
            notes: self.golden.map(|golden| golden.notes(problem)).unwrap_or_default(),
        }
    }

    fn plan(&self) -> Vec<Row<DitKeys>> {
        self.variants.iter().map(|variant| self.planned(variant)).collect()
    }

    fn run(
        &mut self,
        row: &mut Row<DitKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        self.evaluate(&self.variants[row.index].clone(), row, executor, timing)
    }

    /// A run that streams its weights has no one graph, and keeps its first times.
    fn graph(&mut self, index: usize, _platform: &Platform) -> Result<Option<Graph>, BackendError> {
        if !self.keeps_weights() {
            return Ok(None);
        }
        let stages = self.problem.stages.iter().zip(&self.golden()?.targets);
        let calls = stages.map(|(&stage, targets)| {
            self.problem.call(stage, &targets[0].input, Some(&targets[0].modulation))
        });
        let dit = self.dit(&self.variants[index], Some(&self.weights));
        Ok(Some(dit.graph(&calls.collect::<Vec<_>>())?))
    }

    fn results(&self) -> Lossless<Results> {
        let results = Results::Dit(Box::new(DitResults {
            reference: self.golden.map(|golden| golden.findings(self.problem)),
            model: Some(self.problem.model_summary()),
            load_s: self.load_s,
            plan: self.plan_findings.clone(),
        }));
        Lossless::from(results)
    }
}
