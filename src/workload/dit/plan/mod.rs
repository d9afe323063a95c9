//! A precision for every matmul of every block: the cheapest mix within a budget for the final
//! output's error.

mod findings;
mod gradient;
mod mix;
mod search;
mod sensitivity;

use anyhow::Result;
use serde_json::{Map, Value};

use super::{DitSweep, Golden, Problem, Settings, SweepFile, Variant};
use crate::backend::{Backend, BackendError, Graph, TimingPlan};
use crate::console;
use crate::hardware::BackendKind;
use crate::report::{Row, Status};
use crate::sweep::file::{GateOptions, GridSize, Limit, RunTable};
use crate::workload::{Description, Workload};
use findings::Findings;
use mix::Ranking;
use search::{Search, Trial};
use sensitivity::{Probe, Sensitivity};

/// The name of the planned variant.
const PLAN: &str = "plan";
/// A uniform variant whose estimated error is this many budgets or more is not worth a run.
const HOPELESS_BUDGETS: f64 = 1.5;

/// The outcome of the search. As a workload it runs the plan and the best uniform variant once more
/// on a device; on the emulator it hands back the runs that it has made already.
pub struct Plan<'a> {
    sweep: DitSweep<'a>,
    trials: Vec<Trial>,
    file: SweepFile,
}

impl<'a> Plan<'a> {
    /// The budget is `settings.gate`. The plan is compared with `uniform`, and is never slower than
    /// the best of them. Its program configs are tuned if theirs are.
    pub fn search(
        problem: &'a Problem,
        golden: &'a Golden,
        uniform: Vec<Variant>,
        settings: Settings,
        seed: u64,
        emulator: &mut dyn Backend,
    ) -> Result<Self> {
        let budget = settings.gate;
        let tuned = uniform.iter().any(|variant| variant.tuned);
        let mut sweep =
            DitSweep::new(problem, uniform.clone(), settings.clone())?.scored_against(golden);
        console::note(format_args!("measuring the sensitivity of {}", problem.label()));
        let probe = Probe { problem, golden, layout: &sweep.layout, tuned, seed };
        let matmuls = probe.measure(emulator)?;
        let ranking = Ranking::new(&matmuls);

        let mut search = Search { sweep: &mut sweep, emulator, budget, trials: Vec::new() };
        let floor = search.most_accurate_mix(&ranking, &matmuls, tuned)?;
        let floor_estimate = estimate(&floor.variant, &matmuls);
        let estimated_rel_l2 = |variant: &Variant| {
            (floor.rel_l2().powi(2) + estimate(variant, &matmuls) - floor_estimate).max(0.0).sqrt()
        };
        let (mix, mixed) = match floor.passed() {
            true => search.cheapest_mix(&ranking, &matmuls, floor.clone())?,
            false => (ranking.mix(0.0), floor.clone()),
        };
        let is_hopeful =
            |variant: &Variant| estimated_rel_l2(variant) < HOPELESS_BUDGETS * budget.max_rel_l2;
        let hopeful = uniform.iter().filter(|variant| is_hopeful(variant));
        let best_uniform = fastest_passing(&mut search, hopeful, estimated_rel_l2)?;

        let beats_mix =
            |uniform: &&Trial| !mixed.passed() || uniform.predicted_us() < mixed.predicted_us();
        let closest = search.trials.iter().min_by(|a, b| a.rel_l2().total_cmp(&b.rel_l2()));
        let chosen = best_uniform
            .as_ref()
            .filter(beats_mix)
            .or(closest.filter(|_| !mixed.passed()))
            .unwrap_or(&mixed);

        let findings = Findings {
            budget,
            chosen,
            best_uniform: best_uniform.as_ref(),
            trials: &search.trials,
        };
        let estimates = uniform.iter().map(|variant| (variant, estimated_rel_l2(variant)));
        let taken = mix.taken.iter().map(|&taken| taken && chosen.variant == mixed.variant);
        let findings = findings.to_json(estimates, ranking.savings.iter().zip(taken), &matmuls);

        let planned = Trial {
            variant: Variant { name: PLAN.into(), ..chosen.variant.clone() },
            row: chosen.row.clone(),
        };
        let is_rival = |trial: &Trial| !crate::names::same(&trial.variant.name, PLAN);
        let mut trials: Vec<Trial> =
            [planned].into_iter().chain(best_uniform.clone().filter(is_rival)).collect();
        for trial in &mut trials {
            trial.variant = sweep.layout.pinned(&trial.variant, &problem.stages);
        }
        let variants: Vec<Variant> = trials.iter().map(|trial| trial.variant.clone()).collect();
        let file = SweepFile {
            blocks: Some(problem.blocks.clone()),
            chain: true,
            timesteps: problem.timesteps(),
            run: RunTable {
                grid: Some(GridSize(settings.grid)),
                seed: Some(seed),
                ..RunTable::default()
            },
            gate: GateOptions {
                min_pcc: Some(Limit(budget.min_pcc)),
                max_rel_l2: Some(Limit(budget.max_rel_l2)),
                max_gain_error: Some(Limit(budget.max_gain_error)),
            },
            variants: variants.clone(),
            ..SweepFile::default()
        };
        let mut sweep = DitSweep::new(problem, variants, settings)?.scored_against(golden);
        sweep.findings.insert("plan".into(), findings);
        Ok(Self { sweep, trials, file })
    }

    pub fn meets_budget(&self) -> bool {
        self.trials[0].passed()
    }

    /// The plan and the best uniform variant, as a file for `dit-block --sweep`.
    pub fn sweep_file(&self) -> Result<String> {
        Ok(format!(
            "# Written by `gr00t-bench dit-plan`. Run it with `gr00t-bench dit-block --sweep FILE`,\n\
             # with the --checkpoint and --golden that it was planned for.\n\n{}",
            toml::to_string(&self.file)?
        ))
    }
}

/// The squared error of a variant's matmuls. What was not measured counts as nothing, so that it
/// never rules a variant out.
fn estimate(variant: &Variant, matmuls: &[Sensitivity]) -> f64 {
    let of_matmul = |matmul: &Sensitivity| {
        let setting = variant.setting(matmul.stage, matmul.projection);
        let measured =
            matmul.choices.iter().find(|choice| choice.setting.label() == setting.label())?;
        Some(measured.squared_error)
    };
    matmuls.iter().filter_map(of_matmul).sum()
}

/// Runs the legal variants from the fastest up, until one is within the budget.
fn fastest_passing<'v>(
    search: &mut Search,
    variants: impl Iterator<Item = &'v Variant>,
    estimated_rel_l2: impl Fn(&Variant) -> f64,
) -> Result<Option<Trial>> {
    let planned = variants
        .map(|variant| Trial { row: search.sweep.planned(variant), variant: variant.clone() });
    let mut queue: Vec<Trial> =
        planned.filter(|trial| trial.row.status != Status::Illegal).collect();
    queue.sort_by(|a, b| {
        let by_error = || estimated_rel_l2(&a.variant).total_cmp(&estimated_rel_l2(&b.variant));
        a.predicted_us().total_cmp(&b.predicted_us()).then_with(by_error)
    });
    for waiting in queue {
        let trial = search.run(waiting.variant)?;
        if trial.passed() {
            return Ok(Some(trial));
        }
    }
    Ok(None)
}

impl Workload for Plan<'_> {
    fn describe(&self) -> Description {
        self.sweep.describe()
    }

    fn plan(&self) -> Vec<Row> {
        self.sweep.plan()
    }

    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Backend,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        if backend.platform().backend() == BackendKind::Device {
            return self.sweep.run(row, backend, timing);
        }
        let trial = &self.trials[row.index];
        *row = Row { id: row.id.clone(), index: row.index, ..trial.row.clone() };
        row.set("variant", &trial.variant);
        Ok(())
    }

    fn graph(
        &mut self,
        index: usize,
        backend: &dyn Backend,
    ) -> Result<Option<Graph>, BackendError> {
        self.sweep.graph(index, backend)
    }

    fn results(&self) -> Map<String, Value> {
        self.sweep.results()
    }
}
