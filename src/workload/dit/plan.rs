//! The DiT as the planner sees it, and its plan as a workload.

use anyhow::{Context, Result};

use super::DitSweep;
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Graph, Program, Stage};
use crate::hardware::{BackendKind, DType, Fidelity, Platform};
use crate::models::dit::Weights;
use crate::ops::Matrix;
use crate::precision::plan::{self, Budget, Plannable, Tactics, Trial};
use crate::precision::{Chooser, Variant, VariantFile};
use crate::record::{DitKeys, Lossless, Results, Row, Status};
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
    fn exact(&self, stage: Stage, _chunk: usize) -> Result<Graph> {
        let problem = self.sweep.problem;
        let mut stages = problem.stages.iter().zip(&self.sweep.golden()?.targets);
        let (_, targets) = stages.find(|(own, _)| **own == stage).context("no such stage")?;
        problem.exact(
            &Weights::exact(),
            problem.call(stage, &targets[0].input, Some(&targets[0].modulation)),
        )
    }

    fn output(&self) -> Result<Matrix> {
        self.exact(*self.stages().last().context("there is no stage")?, 0)?.reference()
    }

    fn run(&mut self, variant: &Variant) -> Result<Trial> {
        let mut row = self.sweep.planned(variant);
        let untimed = TimingPlan { warmup: 0, iters: 0, reps: 0 };
        self.sweep.evaluate(variant, &mut row, self.emulator, untimed)?;
        let trial = row.trial(&variant.name);
        self.rows.push(row);
        Ok(trial)
    }
}

/// Attention is not searched: it is as fast as in any default variant, unless that alone breaks the
/// budget.
fn tactics() -> Tactics {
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
    Tactics { bases, mixes: 3, most_mixes: 6, aim: 0.96, near_enough: 0.9, hopeless: 1.5 }
}

impl<'a> Plan<'a> {
    /// The budget is the sweep's gate, and the plan is compared with the sweep's variants.
    pub fn find(sweep: DitSweep<'a>, emulator: &mut dyn Executor) -> Result<Self> {
        let (problem, uniform) = (sweep.problem, sweep.variants.clone());
        let Conditions { gate: limits, grid, seed, .. } = sweep.conditions.clone();
        let budget = Budget { limits, outlook: None };
        log::info!("measuring the sensitivity of {}", problem.label());
        let mut chain = Chain { sweep, emulator, rows: Vec::new() };
        let plan = plan::search(&mut chain, &uniform, &budget, &tactics(), seed)?;

        let Chain { mut sweep, rows: runs, .. } = chain;
        let rows = plan.variants.iter().map(|&(_, run)| runs[run].clone()).collect();
        sweep.variants = plan.variants.into_iter().map(|(variant, _)| variant).collect();
        sweep.plan_findings = Some(plan.findings);
        let file = VariantFile {
            blocks: Some(problem.blocks.clone()),
            chain: true,
            timesteps: problem.timesteps(),
            ..VariantFile::of_plan(sweep.variants.clone(), budget.limits, grid, seed)
        };
        Ok(Self { sweep, rows, file })
    }

    pub fn meets_budget(&self) -> bool {
        self.rows[0].status == Status::Ok
    }

    /// The plan and the best uniform variant, as a file for `dit-block --sweep`.
    pub fn sweep_file(&self) -> Result<String> {
        self.file.written_by("dit-plan", "dit-block", "--checkpoint, --golden and --memory")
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
