//! The DiT as the subject of a network's job. A row has every stage's figures inside it.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::chain::Chain;
use super::golden::Golden;
use super::problem::{DitProblem, DitSources, Scope};
use super::score::{record_stages, summarise};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Assessment, Graph};
use crate::hardware::{DType, Fidelity};
use crate::metrics::Limits;
use crate::models::{Form, Loader, Network};
use crate::precision::plan::Tactics;
use crate::precision::{Findings, Lowering, Stage, Variant};
use crate::record::{DitKeys, DitResults, Kind, Results, Row, StageKeys};
use crate::workload::Overview;
use crate::workload::measurement::rounded;
use crate::workload::network::{NamedOutputs, Planning, Subject, VariantRun, configs, graph_bytes};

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

    fn make_room(&self, lowered: &[Stage]) {
        if !self.keeps_weights(lowered) {
            self.loader.release();
        }
    }

    /// Keeps the reference, or that of the weights as they are stored if only those give the taps.
    fn adopt(&mut self, mut golden: Golden) -> Result<()> {
        let (sources, scope, started) = &self.opened_from;
        let explains_taps = |problem: &DitProblem, golden: &Golden| {
            golden.matches_taps() && problem.steps.iter().any(|step| step.tapped_as.is_some())
        };
        let may_be_of_f32 =
            self.problem.golden.is_some() && self.problem.dit.model.has_cast_a_value();
        if may_be_of_f32 && !explains_taps(&self.problem, &golden) {
            let as_stored = DitProblem::open(sources, scope, false)?;
            let [its_golden] = Golden::compute([&as_stored])?;
            if explains_taps(&as_stored, &its_golden) {
                (self.problem, golden) = (as_stored, its_golden);
            }
        }
        self.load_s = Some(rounded(started.elapsed().as_secs_f64(), 2));
        self.golden = Some(golden);
        Ok(())
    }
}

impl Subject for DitSubject {
    type Keys = DitKeys;
    const SHARES_WEIGHTS: bool = true;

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
        if self.golden.is_some() {
            return Ok(());
        }
        log::debug!("running the f64 reference of {}", self.problem.label());
        let [golden] = Golden::compute([&self.problem])?;
        self.adopt(golden)
    }

    fn prepare_beside(&mut self, twin: &mut Self) -> Result<()> {
        log::debug!("running the f64 reference of {} on both inputs", self.problem.label());
        let [own, twins] = Golden::compute([&self.problem, &twin.problem])?;
        self.adopt(own)?;
        twin.adopt(twins)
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
        let mut chain = Chain::new(&self.problem, self.golden()?, gate);
        let outcome = lowered.iter().enumerate().try_for_each(|stage| {
            self.make_room(lowered);
            chain.advance(stage, &self.loader, executor, timing)
        });
        // The stages before a fault keep their figures.
        record_stages(&self.problem, row, &chain.finished);
        outcome?;
        summarise(&self.problem, row, &chain.finished);
        Ok(chain.outputs)
    }

    /// With so few rows, loading a stage's weights takes nearly as long as running it.
    fn run_together(
        runs: &mut [VariantRun<Self>],
        executor: &mut dyn Executor,
    ) -> Result<(), BackendError> {
        let Some(first) = runs.first() else { return Ok(()) };
        let mut chains = Vec::new();
        for &VariantRun { subject, gate, .. } in &*runs {
            chains.push(Chain::new(&subject.problem, subject.golden()?, gate));
        }
        for place in 0..first.lowered.len() {
            first.subject.make_room(&first.lowered);
            for (chain, run) in chains.iter_mut().zip(&*runs) {
                let stage = (place, &run.lowered[place]);
                chain.advance(stage, &first.subject.loader, executor, TimingPlan::UNTIMED)?;
            }
        }
        for (chain, VariantRun { subject, row, .. }) in chains.iter().zip(runs) {
            record_stages(&subject.problem, row, &chain.finished);
            summarise(&subject.problem, row, &chain.finished);
        }
        Ok(())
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
