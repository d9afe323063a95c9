//! The full runs of a plan's search.

use anyhow::{Context, Result};

use super::mix::{Mix, Ranking, squared_error};
use super::sensitivity::Sensitivity;
use super::{Budget, Plannable, Trial};
use crate::precision::Variant;

const QUICK_MIX: &str = "two_phases";
/// The quick mix is tried if its estimate is below this share of the squared budget.
const QUICK_MIX_LOAD: f64 = 0.4;
/// A smaller share of the predicted time is not worth another run.
const LEAST_GAIN: f64 = 0.01;

/// These say how a search spends its full runs.
pub struct Tactics {
    /// The settings that are not searched come from the first of these that can meet the budget.
    pub bases: Vec<Variant>,
    /// The search ends after this many mixes if one has passed, and else after `most_mixes`.
    pub mixes: usize,
    pub most_mixes: usize,
    /// A mix aims at this share of the squared budget.
    pub aim: f64,
    /// A mix that uses this share ends the search.
    pub near_enough: f64,
    /// A uniform variant whose estimated error is this many budgets or more is not worth a run.
    pub hopeless: f64,
}

impl Trial {
    pub(super) fn us(&self) -> f64 {
        self.predicted_us.unwrap_or(f64::INFINITY)
    }
}

/// Its methods return places in `variants` and `trials`, which hold every run so far.
pub(super) struct Search<'a> {
    pub model: &'a mut dyn Plannable,
    pub budget: &'a Budget,
    pub tactics: &'a Tactics,
    pub matmuls: &'a [Sensitivity],
    pub ranking: &'a Ranking,
    pub variants: Vec<Variant>,
    pub trials: Vec<Trial>,
}

impl Search<'_> {
    fn run(&mut self, variant: Variant) -> Result<usize> {
        let trial = self.model.run(&variant)?;
        let figures = [("kl", trial.kl), ("top-1", trial.top1_agreement), ("rel_l2", trial.rel_l2)];
        let figures =
            figures.iter().filter_map(|&(name, value)| Some(format!("{name} {:.5}, ", value?)));
        log::info!(
            "tried {}: {:.1} us predicted, {}{} the budget",
            variant.name.escape_debug(),
            trial.us(),
            figures.collect::<String>(),
            if trial.within_budget { "within" } else { "over" },
        );
        self.variants.push(variant);
        self.trials.push(trial);
        Ok(self.trials.len() - 1)
    }

    /// Runs precise mixes until one is within the budget, and returns the last. They are the quick mix
    /// if it should leave most of the budget, and then the most accurate mix on each base.
    pub fn precise_mix(&mut self, tuned: bool) -> Result<(Mix, usize)> {
        let (bases, quick) = (&self.tactics.bases, self.ranking.quick_mix(self.matmuls));
        let leaves_room = self.budget.slope() * squared_error(&quick.choices) < QUICK_MIX_LOAD;
        let quick = bases.first().filter(|_| leaves_room).map(|base| (quick, QUICK_MIX, base));
        let accurate = bases.iter().map(|base| (self.ranking.mix(0.0), base.name.as_str(), base));
        let mut last = None;
        for (mix, name, base) in quick.into_iter().chain(accurate).collect::<Vec<_>>() {
            let base = Variant { name: name.into(), tuned, ..base.clone() };
            let place = self.run(mix.variant(self.matmuls, &base))?;
            last = Some((mix, place));
            if self.trials[place].within_budget {
                break;
            }
        }
        last.context("the search has no variant to start from")
    }

    /// A secant search for the allowance of estimated error that just meets the budget. It starts
    /// from the run of a precise mix, and returns the cheapest mix that passed.
    pub fn cheapest_mix(&mut self, precise: Mix, floor: usize) -> Result<(Mix, usize)> {
        let start = (precise.added_squared_error, self.budget.load(&self.trials[floor]));
        let (base, mut best) = (self.variants[floor].clone(), (precise, floor));
        // These are the estimate and the load of the cheapest mix that passed, and of the last that failed.
        let (mut passing, mut failing) = (start, None::<(f64, f64)>);
        let mut failing_us = 0.0;
        // At first the estimates are taken at their word.
        let mut slope = self.budget.slope();
        let &Tactics { mixes, most_mixes, aim, near_enough, .. } = self.tactics;
        if !self.trials[floor].within_budget {
            return Ok(best);
        }
        for attempt in 1..=most_mixes {
            let aim = aim.max((passing.1 + 1.0) / 2.0);
            let allowance = match failing {
                Some((over, load)) if load.is_finite() && load > 1.0 => {
                    passing.0 + (over - passing.0) * (aim - passing.1) / (load - passing.1)
                }
                Some((over, _)) => (passing.0 + over) / 2.0,
                None => passing.0 + (aim - passing.1) / slope,
            };
            let mix = self.ranking.mix(allowance);
            if mix.choices == best.0.choices {
                break;
            }
            let name = format!("mix{attempt}");
            let place = self.run(Variant { name, ..mix.variant(self.matmuls, &base) })?;
            let trial = &self.trials[place];
            let point = (mix.added_squared_error, self.budget.load(trial));
            if trial.within_budget {
                // Errors can cancel, but the next step must stay finite.
                slope = ((point.1 - start.1) / (point.0 - start.0).max(f64::MIN_POSITIVE))
                    .max(slope / 4.0);
                passing = point;
                if trial.us() < self.trials[best.1].us() {
                    best = (mix, place);
                }
            } else {
                (failing, failing_us) = (Some(point), trial.us());
            }
            let little_is_left = self.trials[best.1].us() < failing_us * (1.0 + LEAST_GAIN);
            if best.1 != floor && (passing.1 >= near_enough || attempt >= mixes || little_is_left) {
                break;
            }
        }
        Ok(best)
    }

    /// Runs the legal variants from the fastest up, until one is within the budget. Each comes with
    /// its estimated error, which decides between equal times.
    pub fn fastest_passing<'v>(
        &mut self,
        variants: impl Iterator<Item = (&'v Variant, f64)>,
    ) -> Result<Option<usize>> {
        let mut queue = Vec::new();
        for (variant, error) in variants {
            queue.extend(self.legal_us(variant).map(|us| (us, error, variant)));
        }
        queue.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        for (.., variant) in queue {
            let place = self.run(variant.clone())?;
            if self.trials[place].within_budget {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// The variant's predicted time, unless ttnn refuses it.
    fn legal_us(&self, variant: &Variant) -> Option<f64> {
        let chooser = self.model.chooser();
        let of_stage = |stage| {
            let assessment =
                self.model.outline(stage, variant).ok()?.assess(chooser.grid, &chooser.card);
            assessment.predicted_us.filter(|_| assessment.refusal.is_none())
        };
        self.model.stages().into_iter().map(of_stage).sum()
    }
}
