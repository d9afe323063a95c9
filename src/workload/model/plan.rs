//! A whole model as the planner sees it, and the check of its plan on another input.

use anyhow::{Context, Result, ensure};

use super::{ModelGate, ModelSweep, Subject};
use crate::backend::{Executor, TimingPlan};
use crate::graph::{Graph, Program, Stage};
use crate::metrics::{Limits, Measure};
use crate::models::Network;
use crate::ops::Matrix;
use crate::precision::plan::{self, Budget, HeldOut, Outlook, Plannable, Tactics, Trial};
use crate::precision::{Chooser, Variant, VariantFile};
use crate::record::{ModelKeys, Row, Status};
use crate::sweep::gate::GateKind;
use crate::workload::{Conditions, Job};

/// A sweep file cannot take away one of `model`'s default limits, so it sets it to this.
pub const NO_LIMIT: f64 = 1e6;

/// Up to this many multiply-adds, a run takes so little time that no uniform variant is skipped.
const CHEAP_RUN: usize = 1 << 31;

struct Chain<'a, 'b> {
    sweep: &'b mut ModelSweep<'a>,
    /// Sensitivity is measured on this, which may take only the first rows of the input.
    sampled: &'b dyn Network,
    emulator: &'b mut dyn Executor,
    /// Each run so far has its variant here, before its configs were pinned, and its row.
    runs: Vec<(Variant, Row<ModelKeys>)>,
}

impl Chain<'_, '_> {
    /// Returns the sampled rows of the first sequence, as the reference has them before the stage
    /// at `depth`.
    fn before(&self, depth: usize) -> Result<&[f32]> {
        let (input, reference) = (self.sweep.subject.input.as_ref(), self.sweep.reference.as_ref());
        let (input, reference) = input.zip(reference).context("a plan needs an input")?;
        let state = depth.checked_sub(1).map_or(&input.embedded, |last| &reference.states[last]);
        let [rows, _] = self.sampled.output(self.stages()[depth.saturating_sub(1)]);
        Ok(&state.data()[..rows * state.cols()])
    }
}

impl Plannable for Chain<'_, '_> {
    fn stages(&self) -> Vec<Stage> {
        self.sampled.stages()
    }

    fn chooser(&self) -> &Chooser {
        &self.sweep.chooser
    }

    fn outline(&self, stage: Stage, variant: &Variant) -> Result<Program> {
        self.sweep.subject.network().outline(stage, variant, self.chooser())
    }

    fn chunks(&self, stage: Stage) -> usize {
        self.sampled.chunks(stage)
    }

    fn exact(&self, stage: Stage, chunk: usize) -> Result<Graph> {
        let depth = self.stages().iter().position(|&own| own == stage).context("no such stage")?;
        let mut graph = self.sampled.exact(stage, chunk..chunk + 1)?;
        graph.feed(self.before(depth)?)?;
        Ok(graph)
    }

    fn output(&self) -> Result<Matrix> {
        let stages = self.stages();
        let values = self.before(stages.len())?.iter().map(|&value| value.into()).collect();
        Ok(Matrix::from_shape_vec(self.sampled.output(stages[stages.len() - 1]), values)?)
    }

    /// What runs is what the sweep file will say.
    fn run(&mut self, variant: &Variant) -> Result<Trial> {
        let pinned = plan::pinned(self, variant)?;
        let row = self.sweep.run_alone(pinned, self.emulator)?;
        let trial = trial(&row);
        self.runs.push((variant.clone(), row));
        Ok(trial)
    }
}

fn trial(row: &Row<ModelKeys>) -> Trial {
    let ModelKeys { kl, top1_agreement, perplexity, .. } = *row.keys;
    Trial { kl, top1_agreement, perplexity, ..row.trial(&row.keys.variant) }
}

impl ModelSweep<'_> {
    /// Replaces the variants with a plan and the best of them, with the gate as the budget. Only
    /// the network of `shorter` is used, to measure sensitivity on the input's first rows.
    pub fn find_plan(
        &mut self,
        shorter: Option<&Subject>,
        held_out: &Subject,
        emulator: &mut dyn Executor,
    ) -> Result<()> {
        let checksum =
            |subject: &Subject| subject.input.as_ref().map(|own| own.embedded.checksum());
        ensure!(
            checksum(held_out) != checksum(self.subject),
            "the held-out input is the one that is planned on; give another with --held-out"
        );
        self.prepare()?;
        let (uniform, budget, seed) = (self.variants.clone(), self.budget(), self.conditions.seed);
        let tactics = self.tactics();
        let sampled = shorter.unwrap_or(self.subject).network();
        let mut chain = Chain { sweep: self, sampled, emulator, runs: Vec::new() };
        let mut plan = plan::search(&mut chain, &uniform, &budget, &tactics, seed)?;

        let (runs, mut unpinned) = (chain.runs, Vec::new());
        for (variant, run) in &plan.variants {
            let ((tried, mut row), name) = (runs[*run].clone(), variant.name.clone());
            (row.keys.variant, row.keys.settings) = (name.clone(), Some(variant.clone()).into());
            self.emulated.push(row);
            // A tuned config suits one number of rows, so the other input gets its own.
            unpinned.push(Variant { name, ..tried });
        }
        self.variants = plan.variants.into_iter().map(|(variant, _)| variant).collect();
        if plan.findings.met {
            plan.findings.held_out = Some(self.check(held_out, unpinned, emulator)?);
        }
        self.findings = Some(plan.findings);
        Ok(())
    }

    fn reference_perplexity(&self) -> Option<f64> {
        self.reference.as_ref()?.figures.perplexity
    }

    /// A run takes seconds, so there are few. They aim well below the budget, since another input
    /// has another error.
    fn tactics(&self) -> Tactics {
        let base = Variant { name: "precise_matmuls".into(), ..Variant::default() };
        let matmuls = self.planned(&base).keys.matmuls.clone();
        let work = matmuls.iter().map(|own| own.names.len() * own.case.m * own.case.k * own.case.n);
        let hopeless = if work.sum::<usize>() > CHEAP_RUN { 1.75 } else { f64::INFINITY };
        Tactics {
            bases: vec![base],
            mixes: 2,
            most_mixes: 4,
            aim: 0.85,
            near_enough: 0.75,
            hopeless,
        }
    }

    fn budget(&self) -> Budget {
        use Measure::{Kl, Perplexity, Top1Agreement};
        let limits = self.conditions.gate.clone();
        let is_on_logits =
            limits.iter().any(|(own, _)| [Kl, Top1Agreement, Perplexity].contains(&own));
        let predictions = self.reference.as_ref().and_then(|own| own.predictions.as_ref());
        let outlook = predictions.filter(|_| is_on_logits).map(|predictions| Outlook {
            positions: predictions.tops.len(),
            change_rate: predictions.change_rate(),
            perplexity: self.reference_perplexity(),
        });
        Budget { limits, outlook }
    }

    fn run_alone(
        &mut self,
        variant: Variant,
        emulator: &mut dyn Executor,
    ) -> Result<Row<ModelKeys>> {
        let mut row = self.planned(&variant);
        self.variants = vec![variant];
        if row.status != Status::Illegal {
            self.run(&mut row, emulator, TimingPlan { warmup: 0, iters: 0, reps: 0 })?;
        }
        Ok(row)
    }

    fn check(
        &self,
        subject: &Subject,
        variants: Vec<Variant>,
        emulator: &mut dyn Executor,
    ) -> Result<HeldOut> {
        log::info!("checking on the held-out input: {}", subject.label);
        let memory = (!self.chooser.tries_l1).then_some(self.chooser.home);
        let mut other = ModelSweep::of(subject, Vec::new(), self.conditions.clone(), memory, None)?;
        other.prepare()?;
        // Another text has a perplexity of its own, which may rise in the same proportion.
        let reference_perplexity = other.reference_perplexity();
        let ratio =
            reference_perplexity.zip(self.reference_perplexity()).map(|(to, from)| to / from);
        if let Some(limit) = other.conditions.gate.0.get_mut(&Measure::Perplexity) {
            *limit = limit.zip(ratio).map(|(limit, ratio)| limit * ratio);
        }
        let run = |variant| Ok(trial(&other.run_alone(variant, emulator)?));
        let trials = variants.into_iter().map(run).collect::<Result<_>>()?;
        Ok(HeldOut { input: subject.label.clone(), reference_perplexity, trials })
    }

    /// Returns the plan and the best uniform variant, as a file for `model --sweep`.
    pub fn sweep_file(&self) -> Result<String> {
        let Conditions { gate: budget, grid, seed, .. } = &self.conditions;
        let lifted = ModelGate::DEFAULTS.iter().filter_map(|&(measure, default)| {
            let limit = if measure == Measure::Pcc { 0.0 } else { NO_LIMIT };
            default.filter(|_| self.subject.lacks(measure).is_none()).map(|_| (measure, limit))
        });
        let gate: Limits = lifted.chain(budget.iter()).map(|(own, to)| (own, Some(to))).collect();
        let file = VariantFile::<ModelGate>::of_plan(self.variants.clone(), gate, *grid, *seed);
        file.written_by("plan", "model SOURCE", "input, --part, --rows and --memory")
    }
}
