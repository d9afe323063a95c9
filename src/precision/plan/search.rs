//! The full runs of a plan's search.

use anyhow::{Context, Result};

use super::budget::ErrorBudget;
use super::findings::Trial;
use super::mix::{Mix, Ranking, predicted_us, squared_error};
use super::sensitivity::{Sensitivity, choices_of, squared_error_of};
use crate::metrics::NEAR_TIE;
use crate::precision::{TuningScope, Variant};

const MIX: &str = "mix";
const QUICK_MIX: &str = "two_phases";
/// The quick mix is tried if its estimate is below this share of the squared budget.
const QUICK_MIX_LOAD: f64 = 0.4;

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

/// Runs a variant through the whole model on the emulator.
pub trait Trials {
    /// A `favourite` will most likely run on the held-out input too, which may cost less at once.
    fn on_planned_input(&mut self, variant: &Variant, favourite: bool) -> Result<Trial>;

    fn on_held_out_input(&mut self, variant: &Variant) -> Result<Trial>;
}

/// A variant that has run on the planned input.
pub(super) struct Attempt {
    pub variant: Variant,
    /// A uniform variant has none.
    pub mix: Option<Mix>,
    pub trial: Trial,
    pub held_out: Option<Trial>,
}

impl Attempt {
    pub fn us(&self) -> f64 {
        self.trial.predicted_us.unwrap_or(f64::INFINITY)
    }
}

/// A variant that may yet be chosen. Its error is an estimate until it has run.
#[derive(Clone)]
pub(super) struct Hopeful {
    pub variant: Variant,
    pub us: f64,
    pub squared_error: f64,
}

/// Its methods return places in `attempts`.
pub(super) struct Search<'a> {
    pub trials: &'a mut dyn Trials,
    /// That of the planned input, and that of the held-out one.
    pub budgets: &'a [ErrorBudget; 2],
    pub tactics: &'a Tactics,
    pub matmuls: &'a [Sensitivity],
    pub ranking: &'a Ranking,
    pub attempts: Vec<Attempt>,
    /// Whether a mix must pass on the held-out input before the search builds on it.
    pub is_strict: bool,
    /// Whether the variants that run now are expected to be chosen.
    pub has_favourites: bool,
}

impl Search<'_> {
    fn run(&mut self, variant: Variant, mix: Option<Mix>) -> Result<usize> {
        let is_same = |known: &Attempt| match mix {
            Some(_) => Variant { name: variant.name.clone(), ..known.variant.clone() } == variant,
            None => known.variant == variant,
        };
        if let Some(place) = self.attempts.iter().position(is_same) {
            return Ok(place);
        }
        let trial = logged(self.trials.on_planned_input(&variant, self.has_favourites)?, "planned");
        self.attempts.push(Attempt { variant, mix, trial, held_out: None });
        Ok(self.attempts.len() - 1)
    }

    /// Whether an attempt is within the budget on both inputs.
    pub fn holds(&mut self, place: usize) -> Result<bool> {
        let attempt = &mut self.attempts[place];
        if attempt.trial.within_budget && attempt.held_out.is_none() {
            attempt.held_out =
                Some(logged(self.trials.on_held_out_input(&attempt.variant)?, "held-out"));
        }
        Ok(attempt.held_out.as_ref().is_some_and(|trial| trial.within_budget))
    }

    fn passes(&mut self, place: usize) -> Result<bool> {
        if self.is_strict {
            self.holds(place)
        } else {
            Ok(self.attempts[place].trial.within_budget)
        }
    }

    /// A mix's estimated error, and the largest share of the budget that it is known to use.
    fn point(&self, place: usize) -> (f64, f64) {
        let Attempt { mix, trial, held_out, .. } = &self.attempts[place];
        let loads = [trial].into_iter().chain(held_out).zip(self.budgets);
        let load = loads.map(|(trial, budget)| budget.load(trial)).fold(0.0, f64::max);
        (mix.as_ref().map_or(0.0, |mix| mix.added_squared_error), load)
    }

    /// The `rival` has to run anyway, and shows what the estimates leave out as well as a precise mix
    /// does. Returns its run and that of a first mix, if it passes. Where a precise mix is nearly as
    /// fast, that may win for its accuracy, and nothing is run.
    pub fn mix_from_rival(
        &mut self,
        (rival, us): (&Variant, f64),
        tuned: TuningScope,
    ) -> Result<Option<[usize; 2]>> {
        let own = Vec::from_iter(choices_of(rival, self.matmuls).copied());
        let quick = self.ranking.quick_mix(self.matmuls);
        let quick_us = us + predicted_us(&quick.choices) - predicted_us(&own);
        if own.len() < self.matmuls.len() || quick_us <= us * NEAR_TIE {
            return Ok(None);
        }
        let place = self.run(rival.clone(), None)?;
        let Some(base) =
            self.tactics.bases.first().filter(|_| self.attempts[place].trial.within_budget)
        else {
            return Ok(None);
        };
        let least = squared_error(&self.ranking.mix(0.0).choices);
        let (spent, load) = (squared_error_of(rival, self.matmuls) - least, self.point(place).1);
        let allowance = spent + (self.tactics.aim - load) / self.budgets[0].slope();
        let (mix, base) = (self.ranking.mix(allowance), Variant { tuned, ..base.clone() });
        Ok(Some([place, self.run_mix(mix, &base)?]))
    }

    fn run_mix(&mut self, mix: Mix, base: &Variant) -> Result<usize> {
        let earlier = self.attempts.iter().filter(|own| own.variant.name.starts_with(MIX));
        let name = format!("{MIX}{}", earlier.count() + 1);
        self.run(Variant { name, ..mix.variant(self.matmuls, base) }, Some(mix))
    }

    /// Runs precise mixes until one passes, and returns the last. They are the quick mix if it should
    /// leave most of the budget, and then the most accurate mix on each base.
    pub fn precise_mix(&mut self, tuned: TuningScope) -> Result<usize> {
        let (bases, quick) = (&self.tactics.bases, self.ranking.quick_mix(self.matmuls));
        let leaves_room = self.budgets[0].slope() * squared_error(&quick.choices) < QUICK_MIX_LOAD;
        let quick = bases.first().filter(|_| leaves_room).map(|base| (quick, QUICK_MIX, base));
        let accurate = bases.iter().map(|base| (self.ranking.mix(0.0), base.name.as_str(), base));
        let mut last = None;
        for (mix, name, base) in quick.into_iter().chain(accurate).collect::<Vec<_>>() {
            let base = Variant { name: name.into(), tuned, ..base.clone() };
            let place = *last.insert(self.run(mix.variant(self.matmuls, &base), Some(mix))?);
            if self.passes(place)? {
                break;
            }
        }
        last.context("the search has no variant to start from")
    }

    /// A secant search for the allowance of estimated error that just meets the budget. It starts
    /// from a mix that passes and any that has `failed`, and returns the cheapest mix that passed.
    pub fn cheapest_mix(&mut self, floor: usize, mut failed: Option<usize>) -> Result<usize> {
        if !self.passes(floor)? {
            return Ok(floor);
        }
        let (base, start) = (self.attempts[floor].variant.clone(), self.point(floor));
        // At first the estimates are taken at their word.
        let (mut best, mut passing, mut slope) = (floor, start, self.budgets[0].slope());
        let &Tactics { mixes, most_mixes, aim, near_enough, .. } = self.tactics;
        let is_searched = |attempt: &Attempt| attempt.variant.name.starts_with(MIX);
        let done = usize::from(is_searched(&self.attempts[floor]));
        for count in done..most_mixes {
            let has_answer = is_searched(&self.attempts[best]);
            if has_answer && (passing.1 >= near_enough || count >= mixes) {
                break;
            }
            let aim = aim.max((passing.1 + 1.0) / 2.0);
            let allowance = match failed.map(|place| self.point(place)) {
                Some((over, load)) if load.is_finite() && load > 1.0 => {
                    passing.0 + (over - passing.0) * (aim - passing.1) / (load - passing.1)
                }
                Some((over, _)) => (passing.0 + over) / 2.0,
                None => passing.0 + (aim - passing.1) / slope,
            };
            let mix = self.ranking.mix(allowance);
            let (us, known) = (self.attempts[best].us(), self.attempts[best].mix.as_ref());
            // A mix that is barely faster would lose to the best one for its accuracy.
            let is_pointless = |own: &Mix| {
                let saved_us = predicted_us(&own.choices) - predicted_us(&mix.choices);
                own.choices == mix.choices || has_answer && us < (us - saved_us) * NEAR_TIE
            };
            if known.is_some_and(is_pointless) {
                break;
            }
            let place = self.run_mix(mix, &base)?;
            if self.passes(place)? {
                passing = self.point(place);
                // Errors can cancel, but the next step must stay finite.
                slope = ((passing.1 - start.1) / (passing.0 - start.0).max(f64::MIN_POSITIVE))
                    .max(slope / 4.0);
                if self.attempts[place].us() < self.attempts[best].us() {
                    best = place;
                }
            } else {
                failed = Some(place);
            }
        }
        Ok(best)
    }

    /// Returns the most accurate contender that holds, among those that nearly tie with the fastest
    /// that holds.
    /// Those that are seen to fail leave the list.
    pub fn choose(&mut self, contenders: &mut Vec<Hopeful>) -> Result<Option<usize>> {
        loop {
            contenders.sort_by(|a, b| a.us.total_cmp(&b.us));
            let Some(fastest) = contenders.first_mut() else { return Ok(None) };
            let place = self.run(fastest.variant.clone(), None)?;
            fastest.squared_error = self.budgets[0].squared_error(&self.attempts[place].trial);
            if !self.holds(place)? {
                contenders.remove(0);
                continue;
            }
            let near = contenders.iter().take_while(|own| own.us <= contenders[0].us * NEAR_TIE);
            let leader =
                near.enumerate().min_by(|a, b| a.1.squared_error.total_cmp(&b.1.squared_error));
            let Some((leader, Hopeful { variant, .. })) = leader else { return Ok(None) };
            let (known, place) = (self.attempts.len(), self.run(variant.clone(), None)?);
            let trial = &self.attempts[place].trial;
            contenders[leader].squared_error = self.budgets[0].squared_error(trial);
            // A first run's error replaces the estimate, and may cost it the lead.
            if place == known && trial.within_budget {
                continue;
            }
            if self.holds(place)? {
                return Ok(Some(place));
            }
            contenders.remove(leader);
        }
    }
}

fn logged(trial: Trial, input: &str) -> Trial {
    let verdict = trial.error.as_deref().unwrap_or("within the budget");
    let (name, us) = (trial.name.escape_debug(), trial.predicted_us.unwrap_or(f64::NAN));
    log::debug!("tried {name} ({us:.1} us predicted) on the {input} input: {verdict}");
    trial
}
