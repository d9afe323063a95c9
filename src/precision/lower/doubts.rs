//! What keeps a choice from winning, however fast it seems: bits that were not compared with the
//! simulator, or a time that rests on no measurement.

use crate::graph::{Program, Step};
use crate::hardware::{Card, Grid};
use crate::ops::Op;
use crate::ops::matmul::{Blocking, measured_kernels};
use crate::precision::tuning::TuningScope;

pub(super) struct Doubts<'a> {
    tuning: TuningScope,
    grid: Grid,
    card: &'a Card,
    /// Those that the layer has without any choice.
    given: Vec<(Step, String)>,
}

impl<'a> Doubts<'a> {
    /// The program must be legal, as must any step that is judged.
    pub fn of(plain: &Program, tuning: TuningScope, grid: Grid, card: &'a Card) -> Self {
        let none = Self { tuning, grid, card, given: Vec::new() };
        let doubted = |step: &Step| none.doubt(step).map(|why| (step.clone(), why));
        Self { given: plain.steps.iter().filter_map(doubted).collect(), ..none }
    }

    /// Whether the step has no doubt, or is a call that had the same one before.
    pub fn admit(&self, step: &Step) -> bool {
        let is_same = |other: &Step| {
            step.site == other.site && (step.op == other.op || matches!(step.op, Op::Matmul(_)))
        };
        let is_given = |own| self.given.iter().any(|(other, why)| *why == own && is_same(other));
        self.doubt(step).is_none_or(is_given)
    }

    fn doubt(&self, step: &Step) -> Option<String> {
        let unmeasured = || match &step.op {
            _ if self.tuning == TuningScope::Unmeasured => None,
            // Its sizes and its precision are given, so they count against no choice.
            Op::Matmul(case) => {
                let Blocking { kernel, bank_workers, .. } = Blocking::of(case);
                let measured = measured_kernels(case, &self.card.fitted);
                let arrangement = (kernel, case.memory, case.fused_activation);
                (!measured.contains(&(kernel, bank_workers))).then(|| format!("{arrangement:?}"))
            }
            op => op.extrapolated(&step.types, self.grid, self.card),
        };
        step.op.unverified(&step.types).or_else(unmeasured)
    }
}
