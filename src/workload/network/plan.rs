//! A network's job as the planner sees it.

use anyhow::{Result, ensure};

use super::job::NetworkJob;
use super::subject::{Planning, Subject};
use crate::backend::emulator::Emulator;
use crate::hardware::BackendKind;
use crate::metrics::{Accuracy, Limits, Measure};
use crate::models::{Form, Loader};
use crate::precision::Variant;
use crate::precision::plan::{
    ErrorBudget, LoadChunk, Outlook, Planned, Planner, Sampled, Trial, Trials,
};
use crate::record::{Row, Status, VariantKeys};

struct BothInputs<'a, S: Subject> {
    planner: &'a Planner<'a>,
    planned: &'a NetworkJob<S>,
    held_out: &'a NetworkJob<S>,
    emulator: Emulator,
    /// The row of each run on the planned input.
    rows: Vec<Row<S::Keys>>,
    /// These ran on the held-out input before the search asked for it.
    ahead: Vec<(Variant, Trial)>,
}

impl<S: Subject> BothInputs<'_, S> {
    fn run<const COUNT: usize>(
        &mut self,
        cases: [(&NetworkJob<S>, &Variant); COUNT],
    ) -> Result<[Row<S::Keys>; COUNT]> {
        let (mut rows, mut runs) = (cases.map(|(job, variant)| job.planned(variant)), Vec::new());
        for ((job, variant), row) in cases.into_iter().zip(&mut rows) {
            if row.status != Status::Illegal {
                runs.push(job.ready(variant, row, BackendKind::Emulator)?);
            }
        }
        S::run_together(&mut runs, &mut self.emulator)?;
        Ok(rows)
    }
}

impl<S: Subject> Trials for BothInputs<'_, S> {
    /// What runs is what the sweep file will say.
    fn on_planned_input(&mut self, variant: &Variant, favourite: bool) -> Result<Trial> {
        let planned = (self.planned, &self.planner.pinned(variant)?);
        let row = if favourite && S::SHARES_WEIGHTS {
            let [row, held_out] = self.run([planned, (self.held_out, variant)])?;
            self.ahead.push((variant.clone(), trial(variant, &held_out)));
            row
        } else {
            let [row] = self.run([planned])?;
            row
        };
        let trial = trial(variant, &row);
        self.rows.push(row);
        Ok(trial)
    }

    /// A tuned config suits one number of rows, so this input gets its own.
    fn on_held_out_input(&mut self, variant: &Variant) -> Result<Trial> {
        if let Some((_, trial)) = self.ahead.iter().find(|(own, _)| own == variant) {
            return Ok(trial.clone());
        }
        let [row] = self.run([(self.held_out, variant)])?;
        Ok(trial(variant, &row))
    }
}

impl<S: Subject> NetworkJob<S> {
    /// Replaces the variants with a plan and the best of them. The gate is the budget, and must hold
    /// on the input of `held_out` too.
    pub fn find_plan(&mut self, held_out: S, held_out_name: String) -> Result<()> {
        ensure!(
            held_out.input_checksum() != self.subject.input_checksum(),
            "the held-out input is the one that is planned on; give another with --held-out"
        );
        let mut other = Self::new(held_out, Vec::new(), self.conditions.clone(), None)?;
        self.prepare_by(|subject| subject.prepare_beside(&mut other.subject))?;
        other.prepare()?;
        let Planning { network, stages, states, first_guess, weights, tactics, outlook } =
            self.subject.planning()?;
        let other_outlook = other.subject.planning()?.outlook;
        // Another text has a perplexity of its own, which may rise in the same proportion.
        let [from, to] = [&outlook, &other_outlook].map(|own| own.as_ref()?.perplexity);
        if let Some(limit) = other.conditions.gate.0.get_mut(&Measure::Perplexity) {
            *limit = limit.zip(from.zip(to)).map(|(limit, (from, to))| limit * to / from);
        }
        let planner = Planner {
            stages: self.subject.stages(),
            lowering: &self.lowering,
            budgets: [
                budget(&self.conditions.gate, outlook),
                budget(&other.conditions.gate, other_outlook),
            ],
            held_out_name,
            tactics,
            seed: self.conditions.seed,
        };
        let load: &LoadChunk = &|stage, [chunk, repeat], fed| {
            let loader = Loader::new(Form::Exact);
            loader
                .bind(network, &stage.path, stage.chunk(chunk), repeat, |origin| Some(fed(origin)))
        };
        let mut trials = BothInputs {
            planner: &planner,
            planned: self,
            held_out: &other,
            emulator: Emulator::new(self.conditions.grid),
            rows: Vec::new(),
            ahead: Vec::new(),
        };
        let Planned { variants, mut findings } = planner.plan(
            &Sampled { stages, states, first_guess, weights, load },
            &self.variants,
            &mut trials,
        )?;

        let plan = self.lowering.lower_all(self.subject.stages(), &variants[0].0)?;
        if trials.rows[variants[0].1].has_run() {
            findings.error_by_part = self.subject.error_by_part(&plan, &mut trials.emulator)?;
        }
        let row_of = |(variant, run): &(Variant, usize)| {
            let mut row = trials.rows[*run].clone();
            row.keys.set_variant(variant);
            row
        };
        self.emulated = variants.iter().map(row_of).collect();
        self.variants = variants.into_iter().map(|(variant, _)| variant).collect();
        findings.held_out.iter_mut().for_each(|own| own.reference_perplexity = to);
        self.findings = Some(findings);
        Ok(())
    }
}

fn trial<K: VariantKeys>(variant: &Variant, row: &Row<K>) -> Trial {
    let (Accuracy { rel_l2, pcc, gain, .. }, figures) = (row.accuracy.clone(), row.keys.figures());
    let figure = |wanted| figures.iter().find(|&&(measure, _)| measure == wanted)?.1;
    Trial {
        name: variant.name.clone(),
        predicted_us: row.times.predicted_us,
        within_budget: row.status == Status::Ok,
        rel_l2,
        pcc,
        gain,
        kl: figure(Measure::Kl),
        top1_agreement: figure(Measure::Top1Agreement),
        perplexity: figure(Measure::Perplexity),
        error: row.error.clone(),
    }
}

/// Errors are ranked by KL divergence only if some limit is on the logits.
fn budget(limits: &Limits, outlook: Option<Outlook>) -> ErrorBudget {
    use Measure::{Kl, Perplexity, Top1Agreement};
    let is_on_logits = limits.iter().any(|(own, _)| [Kl, Top1Agreement, Perplexity].contains(&own));
    ErrorBudget { limits: limits.clone(), outlook: outlook.filter(|_| is_on_logits) }
}
