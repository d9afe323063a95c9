//! The DiT as the subject of a network's job. A row has every stage's figures inside it.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::golden::Golden;
use super::problem::{DitProblem, DitSources, Scope};
use super::score::{FinishedStage, record_stages, summarise, unpadded};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Assessment, Graph};
use crate::hardware::{DType, Fidelity};
use crate::metrics::Limits;
use crate::models::{Form, Loader, Network};
use crate::precision::plan::Tactics;
use crate::precision::{Findings, Lowering, Stage, Variant};
use crate::record::{AfterTiming, DitKeys, DitResults, Kind, Results, Row, StageKeys, StageScore};
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::Overview;
use crate::workload::measurement::{rounded, run_and_time};
use crate::workload::network::{NamedOutputs, Planning, Subject, configs, graph_bytes};

pub const DEFAULT_VARIANTS: &str = include_str!("../../../sweeps/dit-block.toml");

/// Up to this many weights (four of GR00T's blocks) stay loaded from one variant to the next.
/// A longer run streams them, stage by stage.
const RESIDENT_WEIGHTS: usize = 160_000_000;

pub struct DitSubject {
    pub problem: DitProblem,
    opened_from: (DitSources, Scope, Instant),
    stages: Vec<Stage>,
    golden: Option<Golden>,
    load_s: Option<f64>,
    loader: Loader,
}

impl DitSubject {
    pub fn open(sources: DitSources, scope: Scope) -> Result<Self> {
        let (started, problem) = (Instant::now(), DitProblem::open(&sources, &scope, true)?);
        let stages = problem.stages.iter().map(|&which| problem.dit.stage(which, Form::Card));
        let (stages, loader) = (stages.collect::<Result<_>>()?, Loader::new(Form::Card));
        Ok(Self {
            problem,
            opened_from: (sources, scope, started),
            stages,
            golden: None,
            load_s: None,
            loader,
        })
    }

    /// The same DiT on made-up inputs with the statistics of its own.
    pub fn redrawn(&self) -> Result<Self> {
        let (sources, scope, _) = self.opened_from.clone();
        let (seed, twin) = (sources.seed, Self::open(sources, scope)?);
        Ok(Self { problem: twin.problem.redrawn(seed), ..twin })
    }

    pub fn matches_taps(&self) -> bool {
        self.golden.as_ref().is_none_or(Golden::matches_taps)
    }

    fn golden(&self) -> Result<&Golden> {
        self.golden.as_ref().context("the reference has not been computed")
    }

    fn weight_count(&self) -> usize {
        self.stages.iter().flat_map(Stage::matmuls).map(|(.., case)| case.k * case.n).sum()
    }

    /// Weights in L1 would crowd out those of the next stage.
    fn keeps_weights(&self, lowered: &[Stage]) -> bool {
        let mut matmuls = lowered.iter().flat_map(Stage::matmuls);
        self.weight_count() <= RESIDENT_WEIGHTS
            && !matmuls.any(|(.., case)| case.memory.w.is_in_l1())
    }

    fn run_stages(
        &self,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        timing: TimingPlan,
        gate: &Limits,
        finished: &mut Vec<FinishedStage>,
    ) -> Result<NamedOutputs, BackendError> {
        let (problem, computes, mut saved) =
            (&self.problem, executor.platform().computes(), vec![]);
        let mut carried: Vec<Option<Tensor>> = vec![None; problem.steps.len()];
        for ((&which, stage), targets) in
            problem.stages.iter().zip(lowered).zip(&self.golden()?.targets)
        {
            if !self.keeps_weights(lowered) {
                self.loader.release();
            }
            for (step, target) in targets.iter().enumerate() {
                let input = carried[step].take().unwrap_or_else(|| target.input.map(round_to_bf16));
                let graph = self.loader.graph(&problem.dit, stage, [0, step], input.data())?;
                let mut row = Row::planned(String::new(), String::new(), AfterTiming::default());
                let mut first_score = None;
                let outputs = run_and_time(&mut row, executor, &graph, timing, |outputs| {
                    let score = StageScore::of(outputs, &input, target)?;
                    // A second call means that timing changed the bits, so any stage is then gated.
                    let is_gated = problem.is_judged(which) || first_score.is_some();
                    let gated = score.judged(is_gated.then_some(gate));
                    first_score.get_or_insert(score);
                    Ok(gated)
                })
                .map_err(|error| error.within(which))?;

                if let Some(padded) = outputs.into_iter().next().filter(|_| computes) {
                    let name = format!("{}{which}.out", problem.prefix(step));
                    saved.push((name, unpadded(&padded, &target.out)?.into()));
                    carried[step] = problem.chain.then_some(padded);
                }
                let score = first_score.unwrap_or_else(|| StageScore::unscored(target));
                finished.push(FinishedStage { stage: which, step, score, row });
            }
        }
        Ok(saved)
    }
}

impl Subject for DitSubject {
    type Keys = DitKeys;

    fn label(&self) -> String {
        self.problem.label()
    }

    fn stages(&self) -> &[Stage] {
        &self.stages
    }

    fn whole_model(&self) -> Result<Vec<Stage>> {
        self.problem.dit.stages(Form::Card)
    }

    /// Each stage keeps its input, its two branches and its output, and a variant's output beside them.
    fn host_bytes(&self, saves_outputs: bool) -> usize {
        let outputs = self.stages.iter().map(|stage| stage.output[0] * stage.output[1]);
        let kept =
            outputs.sum::<usize>() * self.problem.steps.len() * if saves_outputs { 7 } else { 5 };
        let resident = Some(self.weight_count()).filter(|&count| count <= RESIDENT_WEIGHTS);
        (kept + 2 * resident.unwrap_or(0)) * size_of::<f32>() + graph_bytes(&self.stages)
    }

    fn prepare(&mut self) -> Result<()> {
        log::debug!("running the f64 reference of {}", self.problem.label());
        let (mut golden, (sources, scope, started)) =
            (Golden::compute(&self.problem)?, &self.opened_from);
        let explains_taps = |problem: &DitProblem, golden: &Golden| {
            golden.matches_taps() && problem.steps.iter().any(|step| step.tapped_as.is_some())
        };
        // Taps may also come from a model that ran on its f32 weights.
        let may_be_of_f32 =
            self.problem.golden.is_some() && self.problem.dit.model.has_cast_a_value();
        if may_be_of_f32 && !explains_taps(&self.problem, &golden) {
            let as_stored = DitProblem::open(sources, scope, false)?;
            let its_golden = Golden::compute(&as_stored)?;
            if explains_taps(&as_stored, &its_golden) {
                (self.problem, golden) = (as_stored, its_golden);
            }
        }
        (self.load_s, self.golden) =
            (Some(rounded(started.elapsed().as_secs_f64(), 2)), Some(golden));
        Ok(())
    }

    fn describe(&self) -> Overview {
        let (problem, golden) = (&self.problem, self.golden.as_ref());
        Overview {
            kind: Kind::DitBlock,
            identity: json!([
                problem.dit.model.identity(),
                problem.model_summary(),
                golden.map(|golden| golden.fingerprint(problem)),
            ]),
            made_up: problem.made_up(),
            notes: golden.map(|golden| golden.notes(problem)).unwrap_or_default(),
        }
    }

    fn forecast(&self, row: &mut Row<DitKeys>, lowered: &[(Stage, Assessment)], _: &Lowering) {
        for (&which, (stage, assessment)) in self.problem.stages.iter().zip(lowered) {
            let &Assessment { predicted_us, hoisted_predicted_us, .. } = assessment;
            let configs = configs(stage, |_| true);
            let planned = StageKeys { predicted_us, hoisted_predicted_us, configs, outcome: None };
            row.keys.stages.insert(self.problem.architecture().key(which), planned);
        }
        row.times.predicted_us = row.keys.stages.values().map(|stage| stage.predicted_us).sum();
    }

    fn run(
        &self,
        row: &mut Row<DitKeys>,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        timing: TimingPlan,
        gate: &Limits,
    ) -> Result<NamedOutputs, BackendError> {
        let mut finished = Vec::new();
        let outputs = self.run_stages(lowered, executor, timing, gate, &mut finished);
        // The stages before a fault keep their figures.
        record_stages(&self.problem, row, &finished);
        outputs.inspect(|_| summarise(&self.problem, row, &finished))
    }

    fn whole_graph(&self, lowered: &[Stage]) -> Result<Option<Graph>> {
        let graphs = lowered.iter().zip(&self.golden()?.targets).map(|(stage, targets)| {
            self.loader.graph(&self.problem.dit, stage, [0, 0], targets[0].input.data())
        });
        let joined = || Ok(Graph::joined(&graphs.collect::<Result<Vec<_>>>()?));
        self.keeps_weights(lowered).then(joined).transpose()
    }

    fn results(&self, plan: Option<Findings>) -> Results {
        Results::Dit(Box::new(DitResults {
            reference: self.golden.as_ref().map(|golden| golden.findings(&self.problem)),
            model: Some(self.problem.model_summary()),
            load_s: self.load_s,
            plan,
        }))
    }

    /// Sensitivity is measured at the first timestep. Attention is not searched: it is as fast as in
    /// any default variant, unless that alone breaks the budget.
    fn planning(&self) -> Result<Planning<'_>> {
        let (problem, golden) = (&self.problem, self.golden()?);
        ensure!(
            golden.matches_taps(),
            "a plan would be fitted to taps that these weights do not give; dit-block --cpu-only shows which"
        );
        let with_attention = |name: &str, kv_dtype, sdpa_fidelity| Variant {
            name: name.into(),
            kv_dtype: Some(kv_dtype),
            sdpa_fidelity: Some(sdpa_fidelity),
            sdpa_fp32_acc: Some(true),
            ..Variant::default()
        };
        let bases = vec![
            with_attention("precise_matmuls", DType::Bfp8, Fidelity::HiFi2),
            with_attention("precise_attention_too", DType::Bf16, Fidelity::HiFi4),
        ];
        let stages = problem.stages.iter().map(|&which| problem.dit.stage(which, Form::Exact));
        let inputs = golden.targets.iter().map(|targets| targets[0].input.data());
        Ok(Planning {
            network: &problem.dit,
            stages: stages.collect::<Result<_>>()?,
            states: inputs.chain(golden.targets.last().map(|last| last[0].out.data())).collect(),
            first_guess: &[],
            weights: None,
            tactics: Tactics {
                bases,
                mixes: 3,
                most_mixes: 6,
                aim: 0.96,
                near_enough: 0.9,
                // A wide model's estimates rest on more columns, and its runs cost more.
                hopeless: if problem.architecture().width() >= 1024 { 1.25 } else { 1.5 },
            },
            outlook: None,
        })
    }

    fn input_checksum(&self) -> u32 {
        self.problem.dit.context.tokens.checksum() ^ self.problem.steps[0].input.checksum()
    }
}
