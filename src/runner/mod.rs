//! Runs any job's cases on an executor, shape by shape, and saves each result as it comes.

mod case_list;
mod resume;
mod retime;
mod shard;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

pub use self::case_list::CaseList;
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::groups::grouped;
use crate::hardware::{Card, Platform};
use crate::notes::Progress;
use crate::record::journal::Journal;
use crate::record::{Report, Row, Run, Status, SweepShard};
use crate::workload::Job;

/// These settings say how to run a sweep, and what its report should say about the run.
pub struct Runner {
    pub out: PathBuf,
    pub seed: u64,
    pub card: Card,
    pub timing: TimingPlan,
    pub shard: Option<SweepShard>,
    pub resume: bool,
    /// These settings of the run change its results, beside the job's own.
    pub identity: Value,
    pub env: Map<String, Value>,
    pub args: Map<String, Value>,
    pub command: Vec<String>,
    pub interrupted: Arc<AtomicBool>,
}

impl Runner {
    /// Runs the plan, saves the report and closes the executor. After an error the report at `out`
    /// still holds every finished case.
    pub fn execute<J: Job>(
        &self,
        plan: CaseList<J::Keys>,
        job: &mut J,
        executor: &mut dyn Executor,
    ) -> Result<Report> {
        let report = self.run_and_save(plan, job, executor);
        let closed = executor.close();
        let Ok(report) = report?.converted();
        closed?;
        Ok(report)
    }

    fn run_and_save<J: Job>(
        &self,
        plan: CaseList<J::Keys>,
        job: &mut J,
        executor: &mut dyn Executor,
    ) -> Result<Report<J::Keys>> {
        let mut report = self.empty_report(&plan, executor.platform());
        report.results = job.results();
        if self.resume {
            resume::take_over(&self.out, &mut report, &plan.rows)?;
            report.rows.retain(|row| job.is_whole(row));
        }
        job.begin()?;
        let mut run = Running {
            runner: self,
            job,
            executor,
            places: report.rows.iter().enumerate().map(|(place, row)| (row.index, place)).collect(),
            progress: Progress::of_cases(report.rows.len(), plan.rows.len()),
            journal: Journal::new(&self.out),
            earlier_wall_s: report.wall_s,
            started: Instant::now(),
            report,
        };
        let shapes = grouped(plan.rows, |row| row.shape.clone());
        let outcome = shapes.into_iter().try_for_each(|rows| run.run_shape(rows));

        let Running { mut report, journal, .. } = run;
        report.rows.sort_by_key(|row| row.index);
        report.run.complete = outcome.is_ok();
        report.results = job.results();
        report.device = executor.platform().clone();
        if report.run.complete {
            job.conclude(&mut report);
        }
        let saved =
            if outcome.is_ok() || journal.has_started() { journal.finish(&report) } else { Ok(()) };
        outcome.and(saved).map(|()| report)
    }

    fn empty_report<K>(&self, plan: &CaseList<K>, platform: &Platform) -> Report<K> {
        let overview = &plan.overview;
        let sweep = json!([plan.ids_hash, overview.identity, self.identity, self.timing]);
        let run = Run {
            sweep: Run::hash(sweep),
            seed: self.seed,
            card: Run::hash(json!(self.card)),
            shard: self.shard,
            sweep_cases: plan.sweep_cases,
            cases: plan.rows.len(),
            complete: false,
            started: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            command: self.command.clone(),
        };
        Report {
            env: self.env.clone(),
            args: self.args.clone(),
            made_up: overview.made_up.clone(),
            notes: overview.notes.clone(),
            ..Report::new(overview.kind, platform.clone(), run)
        }
    }
}

/// This is the state of a run in progress.
struct Running<'a, J: Job> {
    runner: &'a Runner,
    job: &'a mut J,
    executor: &'a mut dyn Executor,
    report: Report<J::Keys>,
    /// This maps a case's index to its row's place in the report.
    places: HashMap<usize, usize>,
    journal: Journal,
    progress: Progress,
    earlier_wall_s: f64,
    started: Instant,
}

impl<J: Job> Running<'_, J> {
    fn run_shape(&mut self, rows: Vec<Row<J::Keys>>) -> Result<()> {
        let timing = self.runner.timing;
        let indices: Vec<usize> = rows.iter().map(|row| row.index).collect();
        for mut row in rows {
            if self.places.contains_key(&row.index) {
                continue;
            }
            if self.runner.interrupted.load(Ordering::Relaxed) {
                bail!(BackendError::Interrupted);
            }
            self.progress.relabel(&row.id);
            let runs = row.status != Status::Illegal;
            if runs && let Err(error) = self.job.run(&mut row, self.executor, timing) {
                row.record_error(error)?;
            }
            retime::record_clock(&mut row, self.executor);
            self.job.derive_rates(&mut row);
            // An earlier report is replaced only once a case has really run.
            let place = self.keep(row, runs || self.journal.has_started())?;
            let Row { id, status, error, .. } = &self.report.rows[place];
            if status.is_fault() {
                log::info!("{status}: {id}: {}", error.as_deref().unwrap_or_default());
            }
            self.progress.advance();
        }
        if self.executor.platform().is_silicon() {
            let finished = indices.iter().map(|index| &self.report.rows[self.places[index]]);
            let leaders = retime::leaders(finished.collect());
            for row in retime::in_rotation(leaders, self.job, self.executor, timing)? {
                self.keep(row, true)?;
            }
        }
        Ok(())
    }

    /// Puts the row in the report, in place of any earlier result of its case, and returns its place.
    fn keep(&mut self, row: Row<J::Keys>, save: bool) -> Result<usize> {
        let report = &mut self.report;
        let place = *self.places.entry(row.index).or_insert(report.rows.len());
        match report.rows.get_mut(place) {
            Some(earlier) => *earlier = row,
            None => report.rows.push(row),
        }
        report.set_wall_s(self.earlier_wall_s + self.started.elapsed().as_secs_f64());
        if save {
            self.journal.record(&report.rows[place], report)?;
        }
        Ok(place)
    }
}
