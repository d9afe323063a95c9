//! The screened cases as a sweep, for the runner to measure and report.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;

use super::screen::{Screened, preferred};
use super::screener::Scored;
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{BackendKind, Platform};
use crate::record::{
    Frontier, FrontierPoint, Kind, Lossless, MatmulKeys, Report, Results, Row, Speedups, Status,
    TuneKeys,
};
use crate::workload::Check;
use crate::workload::graph_sweep::GraphSweep;
use crate::workload::matmul::MatmulTrial;
use crate::workload::{Conditions, Job, Overview};

pub struct Tuning {
    sweep: GraphSweep<MatmulTrial>,
    /// Screening found this for each of the sweep's cases.
    scores: Vec<Scored>,
    frontiers: IndexMap<String, Frontier>,
    /// The search took this many seconds before the run.
    pub(super) search_s: f64,
    conditions: Conditions,
}

/// Says whether the backend would only repeat what screening did.
fn repeats_screening(conditions: &Conditions) -> bool {
    conditions.backend == BackendKind::Emulator && conditions.check == Check::Sample
}

impl Tuning {
    /// On the emulator every screened case becomes a row. A card, or a full check, gets the
    /// shortlist alone.
    pub(super) fn of(mut shapes: Vec<Screened>, conditions: Conditions) -> Result<Self> {
        let leaders = Vec::from_iter(shapes.iter().filter_map(|shape| Some(shape.leader()?.case)));
        shapes.iter_mut().try_for_each(|shape| shape.try_leaders(&leaders, &conditions))?;
        let (mut kept, mut frontiers) = (Vec::new(), IndexMap::new());
        for shape in &shapes {
            let closest = shape.closest(&conditions);
            for scored in &shape.scored {
                let id = scored.contender.trial.id();
                let is_closest = closest.as_ref() == Some(&id);
                if repeats_screening(&conditions) || is_closest || shape.shortlist.contains(&id) {
                    kept.push((shape, scored, is_closest));
                }
            }
            let key = shape.scored.first().map(|run| run.contender.trial.shape_key());
            frontiers
                .extend(key.map(|key| (key, Frontier { frontier: frontier(shape.searched()) })));
        }
        let trials = kept.iter().map(|(_, scored, _)| scored.contender.trial.clone()).collect();
        let clock_mhz = conditions.card.clock_mhz;
        let mut sweep = MatmulTrial::sweep(Kind::Tune, trials, conditions.clone(), clock_mhz)?;
        for (Row { keys, .. }, &(shape, scored, closest)) in sweep.rows.iter_mut().zip(&kept) {
            (keys.zero_reference, keys.count) = (shape.zero_reference, shape.count.map(Some));
            keys.tune = Some(TuneKeys {
                role: scored.contender.role,
                emulated_rel_l2: scored.accuracy.rel_l2,
                closest,
                baseline: !shape.families.contains(&scored.case().config.family()),
                a_moved_from: scored.contender.conversion_us.and(Some(shape.start.memory.a)),
                conversion_us: scored.contender.conversion_us,
            });
        }
        let scores = kept.into_iter().map(|(_, scored, _)| scored.clone()).collect();
        Ok(Self { sweep, scores, frontiers, search_s: 0.0, conditions })
    }
}

/// Of runs that come fastest first, keeps each that is more accurate than all before it.
fn frontier<'a>(runs: impl Iterator<Item = &'a Scored>) -> Vec<FrontierPoint> {
    let mut points: Vec<FrontierPoint> = Vec::new();
    for Scored { contender, accuracy, failure } in runs {
        let rel_l2 = accuracy.rel_l2.filter(|_| accuracy.non_finite == Some(0));
        let improves = |error: &f64| points.last().is_none_or(|last| *error < last.rel_l2);
        let Some(rel_l2) = rel_l2.filter(improves) else { continue };
        points.push(FrontierPoint {
            case: contender.trial.case,
            variant: contender.trial.variant.clone(),
            predicted_us: contender.predicted_us,
            rel_l2,
            pcc: accuracy.pcc,
            within_budget: failure.is_none(),
        });
    }
    points
}

/// Measured times are taken at their word, and predicted ones only to within the model's error.
fn winner<'a>(
    report: &Report<MatmulKeys>,
    shape: &[&'a Row<MatmulKeys>],
) -> Option<&'a Row<MatmulKeys>> {
    let rows = shape.iter().copied().filter(|row| row.may_win());
    if report.device.is_silicon() {
        return report.fastest(rows);
    }
    preferred(rows.filter_map(|row| {
        let error = row.accuracy.rel_l2.or(row.keys.tune.as_ref()?.emulated_rel_l2);
        Some((row, report.total_us(row)?, error.unwrap_or(f64::INFINITY)))
    }))
}

impl Job for Tuning {
    type Keys = MatmulKeys;

    fn describe(&self) -> Overview {
        self.sweep.describe()
    }

    fn plan(&self) -> Vec<Row<MatmulKeys>> {
        self.sweep.plan()
    }

    fn run(
        &mut self,
        row: &mut Row<MatmulKeys>,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let scored = &self.scores[row.index];
        if repeats_screening(&self.conditions) {
            row.accuracy = scored.accuracy.clone();
            row.keys.tiles_scored = Some(scored.contender.trial.part(&self.conditions).tiles());
            if let Some(reason) = &scored.failure {
                row.fail(Status::Inaccurate, reason);
            }
            return Ok(());
        }
        self.sweep.run(row, backend, timing)?;
        // The mock scores nothing, which must not turn a rejected case into a winner.
        if let Some(reason) = scored.failure.as_ref().filter(|_| !row.accuracy.is_scored()) {
            row.fail(Status::Inaccurate, format!("on the emulator, {reason}"));
        }
        Ok(())
    }

    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError> {
        self.sweep.graph(index, platform)
    }

    fn derive_rates(&self, row: &mut Row<MatmulKeys>) {
        self.sweep.derive_rates(row);
    }

    fn results(&self) -> Lossless<Results> {
        Results::Tune(self.frontiers.clone()).into()
    }

    /// A winner's speed-ups are known only once its whole shape has been timed.
    fn conclude(&self, report: &mut Report<MatmulKeys>) {
        let of_shape = |shape: &Vec<_>| {
            winner(report, shape).map(|winner| (winner.index, Speedups::of(report, shape, winner)))
        };
        let mut speedups: HashMap<_, _> = report.shapes().iter().filter_map(of_shape).collect();
        for row in &mut report.rows {
            row.keys.speedups = Some(speedups.remove(&row.index).unwrap_or_default());
        }
        report.wall_s += self.search_s;
    }
}
