//! Finding the allowance of estimated error that just meets the budget, by full chained runs.

use anyhow::Result;

use super::mix::{Mix, Ranking};
use super::sensitivity::Sensitivity;
use crate::backend::{Backend, TimingPlan};
use crate::console;
use crate::hardware::{DType, Fidelity};
use crate::metrics::Gate;
use crate::report::{Row, Status};
use crate::workload::dit::{DitSweep, Variant};

/// Each trial of a mix is a full run, so few are made once one has passed.
const MIX_TRIALS: usize = 3;
const MOST_MIX_TRIALS: usize = 6;
/// The share of the squared budget that a trial aims at, and the share that is near enough.
const AIM: f64 = 0.96;
const NEAR_ENOUGH: f64 = 0.9;

/// A variant and how its chained run went.
#[derive(Clone)]
pub struct Trial {
    pub variant: Variant,
    pub row: Row,
}

impl Trial {
    pub fn passed(&self) -> bool {
        self.row.status == Status::Ok
    }

    pub fn predicted_us(&self) -> f64 {
        self.row.times.predicted_us.unwrap_or(f64::INFINITY)
    }

    pub fn rel_l2(&self) -> f64 {
        self.row.accuracy.rel_l2.unwrap_or(f64::INFINITY)
    }

    /// The largest share of any limit that it uses, in terms that grow as squared error does.
    fn load(&self, budget: &Gate) -> f64 {
        let accuracy = &self.row.accuracy;
        let pcc = accuracy.pcc.map_or(0.0, |pcc| (1.0 - pcc) / (1.0 - budget.min_pcc));
        let gain = accuracy.gain.map_or(0.0, |gain| ((gain - 1.0) / budget.max_gain_error).powi(2));
        (self.rel_l2() / budget.max_rel_l2).powi(2).max(pcc).max(gain)
    }
}

pub struct Search<'a, 'b> {
    pub sweep: &'a mut DitSweep<'b>,
    pub emulator: &'a mut dyn Backend,
    pub budget: Gate,
    /// Every run so far.
    pub trials: Vec<Trial>,
}

impl Search<'_, '_> {
    pub fn run(&mut self, variant: Variant) -> Result<Trial> {
        let mut row = self.sweep.planned(&variant);
        let untimed = TimingPlan { warmup: 0, iters: 0, reps: 0 };
        self.sweep.evaluate(&variant, &mut row, self.emulator, untimed)?;
        let trial = Trial { variant, row };
        console::note(format_args!(
            "tried {}: {:.1} us predicted, rel_l2 {:.5}, {} the budget",
            trial.variant.name.escape_debug(),
            trial.predicted_us(),
            trial.rel_l2(),
            if trial.passed() { "within" } else { "over" },
        ));
        self.trials.push(trial.clone());
        Ok(trial)
    }

    /// Runs every matmul at its most accurate setting. Attention is not searched: it is as fast as
    /// in any default variant, unless that alone breaks the budget.
    pub fn most_accurate_mix(
        &mut self,
        ranking: &Ranking,
        matmuls: &[Sensitivity],
        tuned: bool,
    ) -> Result<Trial> {
        let mut run = |name: &str, kv_dtype, sdpa_fidelity| {
            let base = Variant {
                name: name.into(),
                kv_dtype: Some(kv_dtype),
                sdpa_fidelity: Some(sdpa_fidelity),
                sdpa_fp32_acc: Some(true),
                tuned,
                ..Variant::default()
            };
            self.run(ranking.mix(0.0).variant(matmuls, &base))
        };
        let fast = run("precise_matmuls", DType::Bfp8, Fidelity::HiFi2)?;
        if fast.passed() {
            Ok(fast)
        } else {
            run("precise_attention_too", DType::Bf16, Fidelity::HiFi4)
        }
    }

    /// The cheapest mix found that passes, given `floor`, the passing run of the most accurate one.
    pub fn cheapest_mix(
        &mut self,
        ranking: &Ranking,
        matmuls: &[Sensitivity],
        floor: Trial,
    ) -> Result<(Mix, Trial)> {
        let floor_load = floor.load(&self.budget);
        let base = floor.variant.clone();
        let mut best = (ranking.mix(0.0), floor);
        // Estimates and loads of the dearest mix that passed and of the most accurate that failed.
        let (mut passing, mut failing) = ((0.0, floor_load), None::<(f64, f64)>);
        // The estimates are of squared rel_l2, so at first they are taken at their word.
        let mut slope =
            self.budget.max_rel_l2.powi(2).min(2.0 * (1.0 - self.budget.min_pcc)).recip();
        for attempt in 1..=MOST_MIX_TRIALS {
            let aim = AIM.max((passing.1 + 1.0) / 2.0);
            let allowance = match failing {
                Some((over, load)) if load.is_finite() && load > 1.0 => {
                    passing.0 + (over - passing.0) * (aim - passing.1) / (load - passing.1)
                }
                Some((over, _)) => (passing.0 + over) / 2.0,
                None => passing.0 + (aim - passing.1) / slope,
            };
            let mix = ranking.mix(allowance);
            if mix.choices == best.0.choices {
                break;
            }
            let trial =
                self.run(Variant { name: format!("mix{attempt}"), ..mix.variant(matmuls, &base) })?;
            let point = (mix.added_squared_error, trial.load(&self.budget));
            if !trial.passed() {
                failing = Some(point);
            } else {
                // Errors can cancel, but the next step must stay finite.
                slope = ((point.1 - floor_load) / point.0).max(slope / 4.0);
                passing = point;
                if trial.predicted_us() < best.1.predicted_us() {
                    best = (mix, trial);
                }
            }
            if passing.0 > 0.0 && (passing.1 >= NEAR_ENOUGH || attempt >= MIX_TRIALS) {
                break;
            }
        }
        Ok(best)
    }
}
