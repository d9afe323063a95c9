//! The full runs of a plan's search.

use anyhow::Result;

use super::mix::{Mix, Ranking};
use super::sensitivity::Sensitivity;
use super::{Plannable, Trial};
use crate::console;
use crate::hardware::{DType, Fidelity};
use crate::metrics::{Limits, Measure};
use crate::precision::Variant;

/// Each trial of a mix is a full run, so few are made once one has passed.
const MIX_TRIALS: usize = 3;
const MOST_MIX_TRIALS: usize = 6;
/// The share of the squared budget that a trial aims at, and the share that is near enough.
const AIM: f64 = 0.96;
const NEAR_ENOUGH: f64 = 0.9;

impl Trial {
    pub(super) fn us(&self) -> f64 {
        self.predicted_us.unwrap_or(f64::INFINITY)
    }

    pub(super) fn error(&self) -> f64 {
        self.rel_l2.unwrap_or(f64::INFINITY)
    }

    fn load(&self, budget: &Limits) -> f64 {
        use Measure::{Gain, Pcc, RelL2};
        budget.load(&[(RelL2, Some(self.error())), (Pcc, self.pcc), (Gain, self.gain)])
    }
}

/// Its methods return places in `variants` and `trials`, which hold every run so far.
pub(super) struct Search<'a> {
    pub model: &'a mut dyn Plannable,
    pub budget: &'a Limits,
    pub matmuls: &'a [Sensitivity],
    pub ranking: &'a Ranking,
    pub variants: Vec<Variant>,
    pub trials: Vec<Trial>,
}

impl Search<'_> {
    fn run(&mut self, variant: Variant) -> Result<usize> {
        let trial = self.model.run(&variant)?;
        console::note(format_args!(
            "tried {}: {:.1} us predicted, rel_l2 {:.5}, {} the budget",
            variant.name.escape_debug(),
            trial.us(),
            trial.error(),
            if trial.within_budget { "within" } else { "over" },
        ));
        self.variants.push(variant);
        self.trials.push(trial);
        Ok(self.trials.len() - 1)
    }

    /// Runs every matmul at its most accurate setting. Attention is not searched: it is as fast as
    /// in any default variant, unless that alone breaks the budget.
    pub fn most_accurate_mix(&mut self, tuned: bool) -> Result<usize> {
        let with_attention = |name: &str, kv_dtype, sdpa_fidelity| {
            let base = Variant {
                name: name.into(),
                kv_dtype: Some(kv_dtype),
                sdpa_fidelity: Some(sdpa_fidelity),
                sdpa_fp32_acc: Some(true),
                tuned,
                ..Variant::default()
            };
            self.ranking.mix(0.0).variant(self.matmuls, &base)
        };
        let precise = with_attention("precise_attention_too", DType::Bf16, Fidelity::HiFi4);
        let fast = self.run(with_attention("precise_matmuls", DType::Bfp8, Fidelity::HiFi2))?;
        if self.trials[fast].within_budget { Ok(fast) } else { self.run(precise) }
    }

    /// A secant search for the allowance of estimated error that just meets the budget. It starts
    /// from `floor`, the run of the most accurate mix, and returns the cheapest mix that passed.
    pub fn cheapest_mix(&mut self, floor: usize) -> Result<(Mix, usize)> {
        let (floor_load, base) =
            (self.trials[floor].load(self.budget), self.variants[floor].clone());
        let mut best = (self.ranking.mix(0.0), floor);
        // These are the estimate and the load of the cheapest mix that passed, and of the last that failed.
        let (mut passing, mut failing) = ((0.0, floor_load), None::<(f64, f64)>);
        // The estimates are of squared rel_l2, so at first they are taken at their word.
        // A squared error of 1 takes half of the correlation.
        let mut slope = self.budget.load(&[(Measure::RelL2, Some(1.0)), (Measure::Pcc, Some(0.5))]);
        if !self.trials[floor].within_budget {
            return Ok(best);
        }
        for attempt in 1..=MOST_MIX_TRIALS {
            let aim = AIM.max((passing.1 + 1.0) / 2.0);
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
            let point = (mix.added_squared_error, trial.load(self.budget));
            if trial.within_budget {
                // Errors can cancel, but the next step must stay finite.
                slope = ((point.1 - floor_load) / point.0).max(slope / 4.0);
                passing = point;
                if trial.us() < self.trials[best.1].us() {
                    best = (mix, place);
                }
            } else {
                failing = Some(point);
            }
            if passing.0 > 0.0 && (passing.1 >= NEAR_ENOUGH || attempt >= MIX_TRIALS) {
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
            queue.extend(self.legal_us(variant)?.map(|us| (us, error, variant)));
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
    fn legal_us(&self, variant: &Variant) -> Result<Option<f64>> {
        let chooser = self.model.chooser();
        let of_stage = |stage| {
            let assessment =
                self.model.outline(stage, variant)?.assess(chooser.grid, &chooser.card);
            Ok(assessment.predicted_us.filter(|_| assessment.refusal.is_none()))
        };
        self.model.stages().into_iter().map(of_stage).sum()
    }
}
