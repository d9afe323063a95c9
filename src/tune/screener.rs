//! Scoring contenders on the emulator, and inferring from those scores what need not be run.

use anyhow::Result;

use super::space::{Contender, unplaced};
use crate::backend::Executor;
use crate::backend::emulator::Emulator;
use crate::hardware::{BackendKind, Matmul, MatmulConfig};
use crate::metrics::{Accuracy, Limits, Measure};
use crate::workload::graph_sweep::Bench;
use crate::workload::matmul::MatmulTrial;
use crate::workload::{Check, Conditions, GatedAccuracy};

/// Noise must exceed the budget by this factor to condemn the less precise settings unseen.
const SAFE_MARGIN: f64 = 1.05;

/// The emulator has run this contender.
#[derive(Clone)]
pub(super) struct Scored {
    pub contender: Contender,
    pub accuracy: Accuracy,
    /// This says how it misses the budget.
    pub failure: Option<String>,
}

impl Scored {
    pub fn case(&self) -> &Matmul {
        &self.contender.trial.case
    }

    /// Returns the largest share of any limit that it uses.
    pub fn load(&self, gate: &Limits) -> f64 {
        let is_finite = self.accuracy.non_finite == Some(0);
        if is_finite { gate.load(&self.accuracy.figures()) } else { f64::INFINITY }
    }
}

pub(super) struct Screener {
    pub bench: Bench<MatmulTrial>,
    emulator: Emulator,
    conditions: Conditions,
    pub runs: Vec<Scored>,
}

impl Screener {
    /// Screening takes a sample on the emulator, whatever runs the leaders.
    pub fn new(shape: String, run: &Conditions) -> Self {
        let conditions =
            Conditions { backend: BackendKind::Emulator, check: Check::Sample, ..run.clone() };
        Self {
            bench: Bench::new(shape),
            emulator: Emulator::new(run.grid),
            conditions,
            runs: vec![],
        }
    }

    pub fn passes(&mut self, contender: &Contender) -> Result<bool> {
        let trial = &contender.trial;
        let is_same = |run: &&Scored| {
            *run.case() == trial.case && run.contender.trial.variant == trial.variant
        };
        if let Some(known) = self.runs.iter().find(is_same) {
            return Ok(known.failure.is_none());
        }
        let graph = self.bench.graph(trial, &self.conditions)?;
        let outputs = self.emulator.run(&graph)?;
        let (GatedAccuracy { accuracy, failure }, _) =
            self.bench.score(trial, &graph, &outputs, &self.conditions)?;
        let passes = failure.is_none();
        self.runs.push(Scored { contender: contender.clone(), accuracy, failure });
        Ok(passes)
    }

    /// Returns the ids of the first `count` contenders within the budget.
    pub fn first_passing(&mut self, contenders: &[Contender], count: usize) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for contender in contenders {
            if ids.len() == count {
                break;
            }
            if !self.rules_out(&contender.trial.case) && self.passes(contender)? {
                ids.push(contender.trial.id());
            }
        }
        Ok(ids)
    }

    /// Returns every run, fastest first.
    pub fn finish(mut self) -> Vec<Scored> {
        self.runs.sort_by(|a, b| a.contender.predicted_us.total_cmp(&b.contender.predicted_us));
        self.runs
    }

    /// Says whether a case that is slower than all so far could be more accurate than them.
    pub fn may_extend_frontier(&self, case: &Matmul) -> bool {
        let mut runs = self.runs.iter().map(Scored::case);
        !runs.any(|run| is_as_precise(run, case) || setting_of(run) == setting_of(case))
    }

    /// Says whether the same dtypes and fidelity miss the budget even with 32-bit accumulation.
    pub fn fails_with_fp32(&self, case: &Matmul) -> bool {
        let mut wide = *case;
        wide.compute.fp32_acc = true;
        let mut failed = self.runs.iter().filter(|run| run.failure.is_some()).map(Scored::case);
        failed.any(|run| is_as_precise(run, &wide) && is_as_precise(&wide, run))
    }

    /// Dropping bits only adds noise, so too much of it condemns every less precise case. A wrong
    /// gain does not, because 16-bit accumulation can cancel what a low fidelity loses.
    pub fn rules_out(&self, case: &Matmul) -> bool {
        let is_too_noisy = |&Accuracy { rel_l2, gain, pcc, .. }: &Accuracy| {
            let Some((error, gain)) = rel_l2.zip(gain) else { return false };
            let noise = (error.powi(2) - (gain - 1.0).powi(2)).max(0.0).sqrt();
            self.conditions.gate.load(&[(Measure::RelL2, Some(noise)), (Measure::Pcc, pcc)])
                > SAFE_MARGIN.powi(2)
        };
        case.compute.fp32_acc && self.fails_with_fp32(case)
            || self
                .runs
                .iter()
                .any(|run| is_as_precise(run.case(), case) && is_too_noisy(&run.accuracy))
    }
}

/// Returns what decides a case's accuracy, apart from its config.
pub(super) fn setting_of(case: &Matmul) -> Matmul {
    Matmul { config: MatmulConfig::Auto, ..unplaced(case) }
}

/// Says whether `a` keeps at least the bits that `b` does, whatever their configs.
fn is_as_precise(a: &Matmul, b: &Matmul) -> bool {
    a.compute.fp32_acc
        && a.compute.fidelity >= b.compute.fidelity
        && a.a_dtype.tile_bytes() >= b.a_dtype.tile_bytes()
        && a.out_dtype.tile_bytes() >= b.out_dtype.tile_bytes()
        && (b.compute.math_approx_mode || !a.compute.math_approx_mode)
        && a.w_dtype.tile_bytes() >= b.w_dtype.tile_bytes()
}
