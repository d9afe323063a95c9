//! Finding one shape's fastest contenders within the budget, with as few emulator runs as will do.

use anyhow::{Result, ensure};

use super::screener::{Scored, Screener, setting_of};
use super::space::{Contender, SearchSpace, fastest_first};
use crate::hardware::{ComputeConfig, Fidelity, Matmul, MatmulConfig, MatmulFamily};
use crate::record::Role;
use crate::sweep::file::distinct;
use crate::workload::Conditions;
use crate::workload::matmul::MatmulTrial;

/// The timing model often misses a time by this share, so nearer predictions count as a tie.
const MODEL_ERROR: f64 = 0.06;

/// Returns the most accurate of the cases whose predicted times the model cannot tell from the
/// fastest. Each case comes with its time and its error.
pub(super) fn preferred<T>(cases: impl Iterator<Item = (T, f64, f64)>) -> Option<T> {
    let cases: Vec<_> = cases.collect();
    let fastest = cases.iter().map(|&(_, us, _)| us).fold(f64::INFINITY, f64::min);
    let near = cases.into_iter().filter(|&(_, us, _)| us <= fastest * (1.0 + MODEL_ERROR));
    near.min_by(|a, b| a.2.total_cmp(&b.2).then(a.1.total_cmp(&b.1))).map(|(case, ..)| case)
}

/// This is what the emulator found for one shape.
#[derive(Clone)]
pub struct Screened {
    /// These are all the cases that it ran, fastest first.
    pub(super) scored: Vec<Scored>,
    /// These ids are worth a card's time: the leaders, and the two that they are compared with.
    pub(super) shortlist: Vec<String>,
    /// A case of any other family is there for comparison only.
    pub(super) families: Vec<MatmulFamily>,
    /// The activations start where this case has them.
    pub(super) start: Matmul,
    pub(super) zero_reference: bool,
    /// A model runs the shape this often.
    pub(super) count: Option<usize>,
}

impl Screened {
    pub fn of(space: &SearchSpace, top: usize) -> Result<Self> {
        let fastest = space.fastest();
        let [m, k, n] = space.problem.dims;
        ensure!(
            !fastest.is_empty(),
            "no config of the chosen families is legal for {m}x{k}x{n} in the chosen placements; its \
             tensors may not fit DRAM or L1, or the grid may be too small"
        );
        let mut screener = Screener::new(space.problem.key(), space.conditions);
        for contender in &fastest {
            let case = &contender.trial.case;
            if screener.may_extend_frontier(case) && !wastes_phases(case, space) {
                screener.passes(contender)?;
            }
        }

        // Another K block changes the rounding, which can bring a faster setting within the budget.
        let passing = screener.runs.iter().find(|run| run.failure.is_none());
        let to_beat = passing.map_or(f64::INFINITY, |run| run.contender.predicted_us);
        let ahead = fastest.iter().take_while(|contender| contender.predicted_us <= to_beat);
        let mut promising = distinct(
            ahead.map(|contender| Matmul { config: MatmulConfig::Auto, ..contender.trial.case }),
        );
        promising.retain(|case| !screener.fails_with_fp32(case) && !screener.rules_out(case));
        let contenders = fastest_first([fastest, space.at_each_depth(&promising)].concat());

        let mut shortlist = screener.first_passing(&contenders, top)?;
        let passing = screener.runs.iter().filter(|run| run.failure.is_none());
        let choice = preferred(passing.map(|Scored { contender, accuracy, .. }| {
            (contender.trial.id(), contender.predicted_us, accuracy.rel_l2.unwrap_or(f64::INFINITY))
        }));
        shortlist = distinct(choice.into_iter().chain(shortlist));
        shortlist.truncate(top);
        for rivals in [space.autos(), space.originals()] {
            shortlist.extend(screener.first_passing(&rivals, 1)?);
        }
        Ok(Self {
            shortlist,
            start: space.cases[0],
            families: space.families.clone(),
            zero_reference: screener.bench.has_zero_reference(),
            count: None,
            scored: screener.finish(),
        })
    }

    /// Lists the runs that may win, fastest first.
    pub(super) fn searched(&self) -> impl Iterator<Item = &Scored> {
        self.scored.iter().filter(|run| self.families.contains(&run.case().config.family()))
    }

    /// Returns the case that wins by its predicted time.
    pub(super) fn leader(&self) -> Option<&MatmulTrial> {
        let id = self.shortlist.first()?;
        self.scored.iter().map(|run| &run.contender.trial).find(|trial| trial.id() == *id)
    }

    /// Returns the id of the case nearest to the budget, if none is within it.
    pub(super) fn closest(&self, conditions: &Conditions) -> Option<String> {
        let load = |run: &Scored| run.load(&conditions.gate);
        let nearest = self.searched().min_by(|a, b| load(a).total_cmp(&load(b)))?;
        self.searched().all(|run| run.failure.is_some()).then(|| nearest.contender.trial.id())
    }

    /// Also scores the leaders of the layers that share this one's entry in the exported module,
    /// because that entry needs a case that was tried on them all.
    pub(super) fn try_leaders(
        &mut self,
        leaders: &[Matmul],
        conditions: &Conditions,
    ) -> Result<()> {
        let Some(own) = self.leader().cloned() else { return Ok(()) };
        let entry = |case: &Matmul| {
            (case.m, case.k, case.n, case.a_dtype, case.w_dtype, case.batch, case.fused_activation)
        };
        let rivals = leaders.iter().filter(|leader| entry(leader) == entry(&own.case));
        let cases = distinct(rivals.map(|&rival| Matmul { bias: own.case.bias, ..rival }));
        let contender = |case| {
            Contender::of(
                MatmulTrial::explicit(&own.problem, case),
                Role::Search,
                &self.start,
                &conditions.card,
            )
        };
        let contenders: Vec<_> =
            cases.into_iter().filter(|case| *case != own.case).filter_map(contender).collect();
        if contenders.is_empty() {
            return Ok(());
        }
        let mut screener = Screener::new(own.problem.key(), conditions);
        screener.runs = std::mem::take(&mut self.scored);
        for contender in &contenders {
            if screener.passes(contender)? {
                self.shortlist.push(contender.trial.id());
            }
        }
        self.scored = screener.finish();
        Ok(())
    }
}

/// A 16-bit sum rounds away what the third and fourth phases add, and they are slow to emulate.
fn wastes_phases(case: &Matmul, space: &SearchSpace) -> bool {
    let compute = ComputeConfig { fp32_acc: true, ..case.compute };
    case.compute.fidelity >= Fidelity::HiFi3
        && !case.compute.fp32_acc
        && space
            .cases
            .iter()
            .any(|other| setting_of(other) == Matmul { compute, ..setting_of(case) })
}
