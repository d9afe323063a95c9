//! The screened cases as a sweep, for the runner to measure and report.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;

use super::{Scored, Screened};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::Platform;
use crate::hardware::{BackendKind, Family};
use crate::record::{
    Frontier, FrontierPoint, Lossless, MatmulKeys, Report, Results, Row, Speedups, Status, TuneKeys,
};
use crate::workload::matmul::{Check, MatmulSettings, MatmulSweep, shape_key};
use crate::workload::{Job, Overview};

pub struct Tuning {
    sweep: MatmulSweep,
    /// There is one entry for each of the sweep's cases.
    entries: Vec<Entry>,
    frontiers: IndexMap<String, Frontier>,
    /// The search took this many seconds before the run.
    pub(crate) search_s: f64,
    /// If the shapes came from a model, it runs each of them this often.
    pub(crate) counts: Option<HashMap<String, usize>>,
    /// This says whether the backend would only repeat what screening did.
    repeats_screening: bool,
}

struct Entry {
    scored: Scored,
    tiles_scored: usize,
    zero_reference: bool,
    is_closest: bool,
    /// Its family is not searched, so it is there for comparison only.
    is_baseline: bool,
}

impl Tuning {
    /// On the emulator every screened case becomes a row. A card, or a full check, gets the
    /// shortlist alone.
    pub(crate) fn of(
        shapes: &[Screened],
        families: &[Family],
        settings: MatmulSettings,
        backend: BackendKind,
    ) -> Result<Self> {
        let repeats_screening = backend == BackendKind::Emulator && settings.check == Check::Sample;
        let is_searched =
            |run: &Scored| families.contains(&run.contender.trial.case.config.family());
        let (mut entries, mut frontiers) = (Vec::new(), IndexMap::new());
        let leaders: Vec<_> = shapes.iter().filter_map(Screened::leader).cloned().collect();
        for mut shape in shapes.iter().cloned() {
            shape.try_leaders(&leaders, &settings)?;
            for scored in &shape.scored {
                let id = scored.contender.trial.id();
                let is_closest = shape.closest.as_ref() == Some(&id);
                if repeats_screening || is_closest || shape.shortlist.contains(&id) {
                    entries.push(Entry {
                        scored: scored.clone(),
                        tiles_scored: shape.tiles_scored,
                        zero_reference: shape.zero_reference,
                        is_closest,
                        is_baseline: !is_searched(scored),
                    });
                }
            }
            let points = frontier(shape.scored.iter().filter(|run| is_searched(run)));
            let key = shape.scored.first().map(|run| shape_key(&run.contender.trial.problem));
            frontiers.extend(key.map(|key| (key, Frontier { frontier: points })));
        }
        let trials = entries.iter().map(|entry| entry.scored.contender.trial.clone()).collect();
        let sweep = MatmulSweep::of(trials, settings, backend)?;
        Ok(Self { sweep, entries, frontiers, search_s: 0.0, counts: None, repeats_screening })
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
            case: contender.trial.case.into(),
            variant: contender.trial.variant.clone(),
            predicted_us: contender.predicted_us,
            rel_l2,
            pcc: accuracy.pcc,
            within_budget: failure.is_none(),
        });
    }
    points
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
            row.keys.tune = Some(TuneKeys {
                role: entry.scored.contender.role,
                emulated_rel_l2: entry.scored.accuracy.rel_l2,
                closest: entry.is_closest,
                baseline: entry.is_baseline,
            });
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
            report.winner(shape).map(|winner| (winner.index, Speedups::of(report, shape, winner)))
        };
        let mut speedups: HashMap<_, _> = report.shapes().iter().filter_map(of_shape).collect();
        for row in &mut report.rows {
            row.keys.speedups = Some(speedups.remove(&row.index).unwrap_or_default());
            row.keys.count = self.counts.as_ref().map(|counts| counts.get(&row.shape).copied());
        }
        report.wall_s += self.search_s;
    }
}
