//! Runs any workload's cases on a backend, shape by shape, saving each result as it comes.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::progress::Progress;
use super::{resume, retime, shard};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::hardware::{Card, Platform};
use crate::names::stable_hash;
use crate::report::journal::Journal;
use crate::report::{Report, Row, Run, SCHEMA_VERSION, Shard, Status};
use crate::workload::{Description, Job};

/// How to run a sweep, and what its report should say about the run.
pub struct Runner {
    pub out: PathBuf,
    pub seed: u64,
    pub card: Card,
    pub timing: TimingPlan,
    pub shard: Option<Shard>,
    pub resume: bool,
    /// Settings of the run that change its results, beside the workload's own.
    pub identity: Value,
    pub env: Map<String, Value>,
    pub args: Map<String, Value>,
    pub command: Vec<String>,
    pub interrupted: Arc<AtomicBool>,
}

/// The cases of one run.
pub struct Plan {
    pub rows: Vec<Row>,
    description: Description,
    sweep_cases: usize,
    /// A hash of the whole sweep's ids.
    ids: u64,
}

impl Plan {
    /// Numbers the workload's cases and keeps those of `shard`. If `only` names any ids, the sweep is those.
    /// The cases that `skip` names are left out.
    pub(crate) fn of(
        description: Description,
        mut rows: Vec<Row>,
        shard: Option<Shard>,
        only: &[String],
        skip: &[String],
    ) -> Result<Self> {
        super::check_case_count(&[rows.len()])?;
        let mut seen = HashSet::new();
        if let Some(twin) = rows.iter().find(|row| !seen.insert(&row.id)) {
            bail!("the sweep has two cases with the id {}; give them different names", twin.id);
        }
        if let Some(stranger) = only.iter().chain(skip).find(|id| !seen.contains(id)) {
            bail!("the sweep has no case {stranger:?}; --list prints its ids");
        }
        rows.iter_mut().enumerate().for_each(|(index, row)| row.index = index);
        rows.retain(|row| only.is_empty() || only.contains(&row.id));
        let is_kept = |row: &Row| !skip.contains(&row.id);
        let kept = || rows.iter().filter(|row| is_kept(row));
        let ids = kept().fold(0u64, |hash, row| stable_hash(&format!("{hash} {}", row.id)));
        let sweep_cases = kept().count();
        ensure!(sweep_cases > 0 || skip.is_empty(), "--skip leaves no case to run");
        if let Some(shard) = shard {
            rows = shard::select(rows, description.kind, shard);
        }
        // Skipping comes last, so that it moves no shape to another card.
        rows.retain(is_kept);
        Ok(Self { rows, description, sweep_cases, ids })
    }
}

impl Runner {
    /// Runs the plan, saves the report and closes the backend. After an error the report at `out`
    /// still holds every finished case.
    pub(crate) fn run_and_amend(
        &self,
        plan: Plan,
        workload: &mut dyn Job,
        backend: &mut dyn Executor,
        amend: impl FnOnce(&mut Report),
    ) -> Result<Report> {
        let report = self.run_and_save(plan, workload, backend, amend);
        let closed = backend.close();
        let report = report?;
        closed?;
        Ok(report)
    }

    fn run_and_save(
        &self,
        plan: Plan,
        workload: &mut dyn Job,
        backend: &mut dyn Executor,
        amend: impl FnOnce(&mut Report),
    ) -> Result<Report> {
        let mut report = self.empty_report(&plan, backend.platform());
        report.results = workload.results();
        if self.resume {
            resume::take_over(&self.out, &mut report, &plan.rows)?;
        }
        let mut run = Running {
            places: report.rows.iter().enumerate().map(|(place, row)| (row.index, place)).collect(),
            progress: Progress::new(report.rows.len(), plan.rows.len()),
            journal: Journal::new(&self.out),
            earlier_wall_s: report.wall_s,
            started: Instant::now(),
            report,
        };
        let outcome = by_shape(plan.rows)
            .into_iter()
            .try_for_each(|rows| self.run_shape(rows, &mut run, workload, backend));

        let Running { mut report, journal, .. } = run;
        report.rows.sort_by_key(|row| row.index);
        report.run.complete = outcome.is_ok();
        report.results = workload.results();
        report.device = backend.platform().clone();
        if report.run.complete {
            amend(&mut report);
        }
        let saved =
            if outcome.is_ok() || journal.has_started() { journal.finish(&report) } else { Ok(()) };
        outcome?;
        saved?;
        Ok(report)
    }

    fn run_shape(
        &self,
        rows: Vec<Row>,
        run: &mut Running,
        workload: &mut dyn Job,
        backend: &mut dyn Executor,
    ) -> Result<()> {
        let indices: Vec<usize> = rows.iter().map(|row| row.index).collect();
        for mut row in rows {
            if run.places.contains_key(&row.index) {
                continue;
            }
            if self.interrupted.load(Ordering::Relaxed) {
                bail!(BackendError::Interrupted);
            }
            run.progress.starting(&row);
            let runs = row.status != Status::Illegal;
            if runs && let Err(error) = workload.run(&mut row, backend, self.timing) {
                blame(&mut row, error)?;
            }
            retime::record_clock(&mut row, backend);
            workload.derive(&mut row);
            // A refusal known from the plan is no result yet, and must not replace an earlier report.
            let save = runs || run.journal.has_started();
            run.keep(row.clone(), save)?;
            run.progress.finished(&row);
        }
        if backend.platform().is_silicon() {
            let finished: Vec<&Row> =
                indices.iter().map(|index| &run.report.rows[run.places[index]]).collect();
            for row in retime::leaders_retimed(&finished, workload, backend, self.timing)? {
                run.keep(row, true)?;
            }
        }
        Ok(())
    }

    fn empty_report(&self, plan: &Plan, platform: &Platform) -> Report {
        let hash = |value: Value| format!("{:016x}", stable_hash(&value.to_string()));
        let description = &plan.description;
        Report {
            schema_version: SCHEMA_VERSION,
            kind: description.kind,
            backend: platform.backend(),
            env: self.env.clone(),
            device: platform.clone(),
            args: self.args.clone(),
            run: Run {
                sweep: hash(json!([plan.ids, description.identity, self.identity, self.timing])),
                seed: self.seed,
                card: hash(json!(self.card)),
                shard: self.shard,
                sweep_cases: plan.sweep_cases,
                cases: plan.rows.len(),
                complete: false,
                started: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
                command: self.command.clone(),
            },
            made_up: description.made_up.clone(),
            notes: description.notes.clone(),
            results: Map::new(),
            rows: Vec::new(),
            wall_s: 0.0,
        }
    }
}

/// A run in progress.
struct Running {
    report: Report,
    /// Where each case's row stands in the report.
    places: HashMap<usize, usize>,
    journal: Journal,
    progress: Progress,
    earlier_wall_s: f64,
    started: Instant,
}

impl Running {
    fn keep(&mut self, row: Row, save: bool) -> Result<()> {
        let rows = &mut self.report.rows;
        let place = *self.places.entry(row.index).or_insert(rows.len());
        match rows.get_mut(place) {
            Some(earlier) => *earlier = row,
            None => rows.push(row),
        }
        self.report.wall_s =
            ((self.earlier_wall_s + self.started.elapsed().as_secs_f64()) * 10.0).round() / 10.0;
        if save { self.journal.record(&self.report, &self.report.rows[place]) } else { Ok(()) }
    }
}

/// The rows of each shape, in order of first appearance.
fn by_shape(rows: Vec<Row>) -> Vec<Vec<Row>> {
    crate::report::grouped(rows, |row| row.shape.clone())
}

/// Turns an error into the case's status, unless it ends the run.
pub(super) fn blame(row: &mut Row, error: BackendError) -> Result<(), BackendError> {
    match error {
        BackendError::Illegal(reason) => row.fail(Status::Illegal, reason),
        BackendError::Failed(reason) => row.fail(Status::Error, reason),
        BackendError::Hang(reason) => row.fail(Status::Hang, reason),
        BackendError::Crash(reason) => row.fail(Status::Crash, reason),
        BackendError::Unusable(_) | BackendError::Interrupted => return Err(error),
    }
    Ok(())
}
