//! The screened cases as a sweep, for the runner to measure and report.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Scored, Screened};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::Platform;
use crate::hardware::{BackendKind, Family};
use crate::report::tables::tune::FrontierPoint;
use crate::report::{Row, Status};
use crate::workload::matmul::{Check, MatmulSweep, Settings, shape_key};
use crate::workload::{Description, Job};

pub struct Tuning {
    sweep: MatmulSweep,
    /// One for each of the sweep's cases.
    entries: Vec<Entry>,
    frontiers: Map<String, Value>,
    /// Whether the backend would only repeat what screening did.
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
    pub fn new(
        shapes: &[Screened],
        families: &[Family],
        settings: Settings,
        backend: BackendKind,
    ) -> Result<Self> {
        let repeats_screening = backend == BackendKind::Emulator && settings.check == Check::Sample;
        let is_searched =
            |run: &Scored| families.contains(&run.contender.trial.case.config.family());
        let (mut entries, mut frontiers) = (Vec::new(), Map::new());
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
            frontiers.extend(key.map(|key| (key, json!({ "frontier": points }))));
        }
        let trials = entries.iter().map(|entry| entry.scored.contender.trial.clone()).collect();
        let sweep = MatmulSweep::new(trials, settings, backend)?;
        Ok(Self { sweep, entries, frontiers, repeats_screening })
    }
}

/// Of runs that come fastest first, each that is more accurate than all before it.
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

impl Job for Tuning {
    fn describe(&self) -> Description {
        self.sweep.describe()
    }

    fn plan(&self) -> Vec<Row> {
        let mut rows = self.sweep.plan();
        for (row, entry) in rows.iter_mut().zip(&self.entries) {
            row.set("role", entry.scored.contender.role);
            row.set("emulated_rel_l2", entry.scored.accuracy.rel_l2);
            row.set("closest", entry.is_closest);
            row.set("baseline", entry.is_baseline);
            if entry.zero_reference {
                row.set("zero_reference", true);
            }
        }
        rows
    }

    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let Entry { scored, tiles_scored, .. } = &self.entries[row.index];
        if self.repeats_screening {
            row.accuracy = scored.accuracy.clone();
            row.set("tiles_scored", tiles_scored);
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

    fn derive(&self, row: &mut Row) {
        self.sweep.derive(row);
    }

    fn results(&self) -> Map<String, Value> {
        self.frontiers.clone()
    }
}
