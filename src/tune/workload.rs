//! The screened cases as a sweep, for the runner to measure and report.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;

use super::scorer::Scored;
use super::{Screened, preferred};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::{BackendKind, Platform};
use crate::record::{
    Frontier, FrontierPoint, Kind, Lossless, MatmulKeys, Report, Results, Row, Speedups, Status,
    TuneKeys,
};
use crate::workload::Check;
use crate::workload::matmul::MatmulSweep;
use crate::workload::{Conditions, Job, Overview};

pub struct Tuning {
    sweep: MatmulSweep,
    /// There is one entry for each of the sweep's cases.
    entries: Vec<Entry>,
    frontiers: IndexMap<String, Frontier>,
    /// The search took this many seconds before the run.
    pub(super) search_s: f64,
    /// This says whether the backend would only repeat what screening did.
    repeats_screening: bool,
}

struct Entry {
    scored: Scored,
    keys: TuneKeys,
    tiles_scored: usize,
    zero_reference: bool,
    count: Option<usize>,
}

impl Tuning {
    /// On the emulator every screened case becomes a row. A card, or a full check, gets the
    /// shortlist alone.
    pub fn of(shapes: Vec<Screened>, conditions: Conditions, aiclk_mhz: f64) -> Result<Self> {
        let repeats_screening =
            conditions.backend == BackendKind::Emulator && conditions.check == Check::Sample;
        let (mut entries, mut frontiers) = (Vec::new(), IndexMap::new());
        let leaders: Vec<_> =
            shapes.iter().filter_map(|shape| Some(shape.leader()?.case)).collect();
        for mut shape in shapes {
            shape.try_leaders(&leaders, &conditions)?;
            let closest = shape.closest(&conditions);
            let Screened { tiles_scored, zero_reference, count, .. } = shape;
            for scored in shape.scored.iter().cloned() {
                let id = scored.contender.trial.id();
                let keys = TuneKeys {
                    role: scored.contender.role,
                    emulated_rel_l2: scored.accuracy.rel_l2,
                    closest: closest.as_ref() == Some(&id),
                    baseline: !shape.families.contains(&scored.case().config.family()),
                    a_moved_from: scored.contender.conversion_us.and(Some(shape.start.memory.a)),
                    conversion_us: scored.contender.conversion_us,
                };
                if repeats_screening || keys.closest || shape.shortlist.contains(&id) {
                    entries.push(Entry { scored, keys, tiles_scored, zero_reference, count });
                }
            }
            let key = shape.scored.first().map(|run| run.contender.trial.shape_key());
            frontiers
                .extend(key.map(|key| (key, Frontier { frontier: frontier(shape.searched()) })));
        }
        let trials = entries.iter().map(|entry| entry.scored.contender.trial.clone()).collect();
        let sweep = MatmulSweep::of(Kind::Tune, trials, conditions, aiclk_mhz)?;
        Ok(Self { sweep, entries, frontiers, search_s: 0.0, repeats_screening })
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
        let mut rows = self.sweep.plan();
        for (row, entry) in rows.iter_mut().zip(&self.entries) {
            row.keys.zero_reference = entry.zero_reference;
            row.keys.tune = Some(entry.keys.clone());
            row.keys.count = entry.count.map(Some);
        }
        rows
    }

    fn run(
        &mut self,
        row: &mut Row<MatmulKeys>,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let Entry { scored, tiles_scored, .. } = &self.entries[row.index];
        if self.repeats_screening {
            row.accuracy = scored.accuracy.clone();
            row.keys.tiles_scored = Some(*tiles_scored);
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
