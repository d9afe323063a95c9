//! Finding one shape's fastest contenders within the budget, with as few emulator runs as will do.

use std::sync::Arc;

use anyhow::Result;

use super::space::fastest_first;
use super::{Contender, Scored, Space};
use crate::backend::Executor;
use crate::backend::emulator::Emulator;
use crate::hardware::{ComputeConfig, Family, Fidelity, MatmulCase, ProgramConfig};
use crate::metrics::Gate;
use crate::program;
use crate::record::Role;
use crate::sweep::file::distinct;
use crate::workload::matmul::{MatmulSettings, Operands, Problem, Trial};

/// By how much noise must exceed the budget to condemn the less precise settings unseen.
const SAFE_MARGIN: f64 = 1.05;

/// What the emulator found for one shape.
#[derive(Clone)]
pub struct Screened {
    /// Every case that it ran, fastest first.
    pub(super) scored: Vec<Scored>,
    /// The ids of those worth a card's time: the leaders, and the two that they are compared with.
    pub(super) shortlist: Vec<String>,
    /// If none is within the budget, the id of the nearest.
    pub(super) closest: Option<String>,
    pub(super) tiles_scored: usize,
    pub(super) zero_reference: bool,
}

impl Screened {
    /// The fastest case within the budget.
    pub(super) fn leader(&self) -> Option<&Trial> {
        let id = self.shortlist.first()?;
        self.scored.iter().map(|run| &run.contender.trial).find(|trial| trial.id() == *id)
    }

    /// Also scores the leaders of the layers that share this one's entry in the exported module,
    /// because that entry needs a case that was tried on them all.
    pub(super) fn try_leaders(
        &mut self,
        leaders: &[Trial],
        settings: &MatmulSettings,
    ) -> Result<()> {
        let Some(own) = self.leader().cloned() else { return Ok(()) };
        let entry = |trial: &Trial| (trial.problem.dims, trial.case.a_dtype, trial.case.w_dtype);
        let rivals = leaders.iter().filter(|leader| entry(leader) == entry(&own));
        let cases = distinct(rivals.map(|rival| MatmulCase { bias: own.case.bias, ..rival.case }));
        let contender = |case: MatmulCase| {
            let assessment = program::assess(&case, &settings.card);
            let predicted_us = assessment.predicted_us.filter(|_| assessment.error.is_none())?;
            let role = if case.config == ProgramConfig::Auto { Role::Auto } else { Role::Search };
            Some(Contender { trial: Trial::explicit(&own.problem, case), role, predicted_us })
        };
        let contenders: Vec<_> =
            cases.into_iter().filter(|case| *case != own.case).filter_map(contender).collect();
        if contenders.is_empty() {
            return Ok(());
        }
        let mut judge = Judge {
            operands: Operands::new(&own.problem, settings.seed, true)?,
            emulator: Emulator::new(own.case.device_grid),
            gate: settings.gate,
            scored: std::mem::take(&mut self.scored),
        };
        for contender in &contenders {
            if judge.passes(contender)? {
                self.shortlist.push(contender.trial.id());
            }
        }
        self.scored = judge.scored;
        self.scored.sort_by(|a, b| a.contender.predicted_us.total_cmp(&b.contender.predicted_us));
        Ok(())
    }
}

pub fn screen(
    problem: Problem,
    space: &Space,
    gate: Gate,
    seed: u64,
    top: usize,
) -> Result<Screened> {
    let problem = &Arc::new(problem);
    let settings = space.settings(problem);
    let fastest = space.fastest(problem, &settings);
    let [m, k, n] = problem.dims;
    anyhow::ensure!(
        !fastest.is_empty(),
        "no config of the chosen families is legal for {m}x{k}x{n} on this card; its tensors may \
         not fit DRAM, or the grid may be too small"
    );
    let mut judge = Judge {
        operands: Operands::new(problem, seed, true)?,
        emulator: Emulator::new(space.grid),
        gate,
        scored: Vec::new(),
    };
    for contender in &fastest {
        let case = &contender.trial.case;
        if judge.may_extend_frontier(case) && !wastes_phases(case, space) {
            judge.passes(contender)?;
        }
    }

    // Another K block changes the rounding, which can bring a faster setting within the budget.
    let passing = judge.scored.iter().find(|scored| scored.failure.is_none());
    let to_beat = passing.map_or(f64::INFINITY, |scored| scored.contender.predicted_us);
    let promising = settings.iter().copied().filter(|setting| {
        let is_ahead = |contender: &Contender| {
            contender.predicted_us <= to_beat && setting_of(&contender.trial.case) == *setting
        };
        fastest.iter().any(is_ahead) && !judge.fails_with_fp32(setting) && !judge.rules_out(setting)
    });
    let other_depths = space.at_each_depth(problem, &promising.collect::<Vec<_>>());

    let mut shortlist =
        judge.first_passing(&fastest_first([fastest, other_depths].concat()), top)?;
    for families in [&[Family::Auto][..], &[Family::Mcast2d, Family::Minimal]] {
        shortlist.extend(judge.first_passing(&space.usual(problem, &settings, families), 1)?);
    }

    let Judge { mut scored, operands, .. } = judge;
    scored.sort_by(|a, b| a.contender.predicted_us.total_cmp(&b.contender.predicted_us));
    let searched = || {
        scored
            .iter()
            .filter(|run| space.families.contains(&run.contender.trial.case.config.family()))
    };
    let nearest = searched().min_by(|a, b| overshoot(a, &gate).total_cmp(&overshoot(b, &gate)));
    let closest = nearest
        .filter(|_| searched().all(|run| run.failure.is_some()))
        .map(|run| run.contender.trial.id());
    Ok(Screened {
        scored,
        shortlist,
        closest,
        tiles_scored: operands.sample().tiles(),
        zero_reference: operands.has_zero_reference(),
    })
}

fn setting_of(case: &MatmulCase) -> MatmulCase {
    MatmulCase { config: ProgramConfig::Auto, ..*case }
}

/// A 16-bit sum rounds away what the third and fourth phases add, and they are slow to emulate.
fn wastes_phases(case: &MatmulCase, space: &Space) -> bool {
    let with_fp32 = ComputeConfig { fp32_acc: true, ..case.compute };
    case.compute.fidelity >= Fidelity::HiFi3
        && !case.compute.fp32_acc
        && space.computes.contains(&with_fp32)
}

/// The largest ratio of an error to its limit.
fn overshoot(run: &Scored, gate: &Gate) -> f64 {
    let accuracy = &run.accuracy;
    if accuracy.non_finite != Some(0) {
        return f64::INFINITY;
    }
    // 1 - PCC grows with the square of the error. A limit of 0 still has to rank the cases.
    let ratio = |error: f64, limit: f64| error / limit.max(1e-12);
    let ratios = [
        accuracy.pcc.map(|pcc| ratio(1.0 - pcc, 1.0 - gate.min_pcc).sqrt()),
        accuracy.rel_l2.map(|error| ratio(error, gate.max_rel_l2)),
        accuracy.gain.map(|gain| ratio((gain - 1.0).abs(), gate.max_gain_error)),
    ];
    ratios.into_iter().flatten().fold(0.0, f64::max)
}

/// Whether `a` keeps at least the bits that `b` does, whatever their configs.
fn is_as_precise(a: &MatmulCase, b: &MatmulCase) -> bool {
    a.compute.fp32_acc
        && a.compute.fidelity >= b.compute.fidelity
        && a.a_dtype.tile_bytes() >= b.a_dtype.tile_bytes()
        && a.w_dtype.tile_bytes() >= b.w_dtype.tile_bytes()
}

struct Judge {
    operands: Operands,
    emulator: Emulator,
    gate: Gate,
    scored: Vec<Scored>,
}

impl Judge {
    fn passes(&mut self, contender: &Contender) -> Result<bool> {
        let trial = &contender.trial;
        let is_same = |run: &&Scored| {
            run.contender.trial.case == trial.case && run.contender.trial.variant == trial.variant
        };
        if let Some(known) = self.scored.iter().find(is_same) {
            return Ok(known.failure.is_none());
        }
        let outputs = self.emulator.run(&self.operands.product(&trial.case.into())?)?;
        let accuracy = self.operands.score(&outputs)?;
        let failure = self.gate.failure(&accuracy);
        let passes = failure.is_none();
        self.scored.push(Scored { contender: contender.clone(), accuracy, failure });
        Ok(passes)
    }

    /// The ids of the first `count` contenders within the budget.
    fn first_passing(&mut self, contenders: &[Contender], count: usize) -> Result<Vec<String>> {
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

    fn runs(&self) -> impl Iterator<Item = (&MatmulCase, &Scored)> {
        self.scored.iter().map(|run| (&run.contender.trial.case, run))
    }

    /// For a case slower than all so far: whether it could be more accurate than them.
    fn may_extend_frontier(&self, case: &MatmulCase) -> bool {
        !self.runs().any(|(run, _)| is_as_precise(run, case) || setting_of(run) == setting_of(case))
    }

    /// Whether the same dtypes and fidelity miss the budget even with 32-bit accumulation.
    fn fails_with_fp32(&self, case: &MatmulCase) -> bool {
        let mut wide = *case;
        wide.compute.fp32_acc = true;
        self.runs().any(|(run, scored)| {
            scored.failure.is_some() && is_as_precise(run, &wide) && is_as_precise(&wide, run)
        })
    }

    /// Dropping bits only adds noise, so too much of it condemns every less precise case. A wrong
    /// gain does not: 16-bit accumulation can cancel what a low fidelity loses.
    fn rules_out(&self, case: &MatmulCase) -> bool {
        let is_too_noisy = |scored: &Scored| {
            let (Some(error), Some(gain)) = (scored.accuracy.rel_l2, scored.accuracy.gain) else {
                return false;
            };
            let noise = (error.powi(2) - (gain - 1.0).powi(2)).max(0.0).sqrt();
            let pcc_loss = 1.0 - scored.accuracy.pcc.unwrap_or(1.0);
            noise > SAFE_MARGIN * self.gate.max_rel_l2
                || pcc_loss > SAFE_MARGIN.powi(2) * (1.0 - self.gate.min_pcc)
        };
        case.compute.fp32_acc && self.fails_with_fp32(case)
            || self.runs().any(|(run, scored)| is_as_precise(run, case) && is_too_noisy(scored))
    }
}
