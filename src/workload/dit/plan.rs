//! The DiT as the planner sees it, and its plan as a workload.

use anyhow::{Context, Result};

use super::DitSweep;
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::console;
use crate::graph::{Graph, Program, Stage};
use crate::hardware::{BackendKind, Platform};
use crate::models::dit::Weights;
use crate::precision::plan::{self, Plannable, Trial};
use crate::precision::{Chooser, Variant, VariantFile};
use crate::record::{DitKeys, Lossless, Results, Row, Status};
use crate::sweep::file::{GridSize, RunTable};
use crate::sweep::gate::StatedGate;
use crate::workload::{Conditions, Job, Overview};

/// The outcome of the search. As a workload it runs the plan and the best uniform variant once more
/// on a device; on the emulator it hands back the runs that it has made already.
pub struct Plan<'a> {
    sweep: DitSweep<'a>,
    rows: Vec<Row<DitKeys>>,
    file: VariantFile,
}

struct Chain<'a, 'b> {
    sweep: DitSweep<'a>,
    emulator: &'b mut dyn Executor,
    /// The row of each run so far.
    rows: Vec<Row<DitKeys>>,
}

impl Plannable for Chain<'_, '_> {
    fn stages(&self) -> Vec<Stage> {
        self.sweep.problem.stages.clone()
    }

    fn chooser(&self) -> &Chooser {
        &self.sweep.chooser
    }

    fn outline(&self, stage: Stage, variant: &Variant) -> Result<Program> {
        self.sweep.outline(stage, variant)
    }

    /// Sensitivity is measured at the first timestep.
    fn exact(&self, stage: Stage) -> Result<Graph> {
        let problem = self.sweep.problem;
        let mut stages = problem.stages.iter().zip(&self.sweep.golden()?.targets);
        let (_, targets) = stages.find(|(own, _)| **own == stage).context("no such stage")?;
        problem.exact(
            &Weights::exact(),
            problem.call(stage, &targets[0].input, Some(&targets[0].modulation)),
        )
    }

    fn run(&mut self, variant: &Variant) -> Result<Trial> {
        let mut row = self.sweep.planned(variant);
        let untimed = TimingPlan { warmup: 0, iters: 0, reps: 0 };
        self.sweep.evaluate(variant, &mut row, self.emulator, untimed)?;
        let trial = Trial {
            name: variant.name.clone(),
            predicted_us: row.times.predicted_us,
            within_budget: row.status == Status::Ok,
            rel_l2: row.accuracy.rel_l2,
            pcc: row.accuracy.pcc,
            gain: row.accuracy.gain,
        };
        self.rows.push(row);
        Ok(trial)
    }
}

impl<'a> Plan<'a> {
    /// The budget is the sweep's gate, and the plan is compared with the sweep's variants.
    pub(crate) fn find(sweep: DitSweep<'a>, emulator: &mut dyn Executor) -> Result<Self> {
        let (problem, uniform) = (sweep.problem, sweep.variants.clone());
        let Conditions { gate: budget, grid, seed, .. } = sweep.conditions.clone();
        console::note(format_args!("measuring the sensitivity of {}", problem.label()));
        let mut chain = Chain { sweep, emulator, rows: Vec::new() };
        let plan = plan::search(&mut chain, &uniform, &budget, seed)?;

        let Chain { mut sweep, rows: runs, .. } = chain;
        let rows = plan.variants.iter().map(|&(_, run)| runs[run].clone()).collect();
        sweep.variants = plan.variants.into_iter().map(|(variant, _)| variant).collect();
        sweep.plan_findings = Some(plan.findings);
        let file = VariantFile {
            blocks: Some(problem.blocks.clone()),
            chain: true,
            timesteps: problem.timesteps(),
            run: RunTable { grid: Some(GridSize(grid)), seed: Some(seed), ..RunTable::default() },
            gate: StatedGate::new(budget),
            variants: sweep.variants.clone(),
            ..VariantFile::default()
        };
        Ok(Self { sweep, rows, file })
    }

    pub fn meets_budget(&self) -> bool {
        self.rows[0].status == Status::Ok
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

impl Job for Plan<'_> {
    type Keys = DitKeys;

    fn describe(&self) -> Overview {
        self.sweep.describe()
    }

    fn plan(&self) -> Vec<Row<DitKeys>> {
        self.sweep.plan()
    }

    fn run(
        &mut self,
        row: &mut Row<DitKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        if executor.platform().backend() == BackendKind::Device {
            return self.sweep.run(row, executor, timing);
        }
        *row = Row { id: row.id.clone(), index: row.index, ..self.rows[row.index].clone() };
        row.keys.variant = Some(self.sweep.variants[row.index].clone()).into();
        Ok(())
    }

    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError> {
        self.sweep.graph(index, platform)
    }

    fn results(&self) -> Lossless<Results> {
        self.sweep.results()
    }
}
