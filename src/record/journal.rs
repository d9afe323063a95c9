//! Keeps a running sweep's results on disk.
//!
//! Rewriting the report after every case would take quadratic time. So each row is appended to
//! `REPORT.journal`, and the report is rewritten only as often as a twentieth of the time allows.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Report, Row, store};
use crate::hardware::BackendKind;
use crate::output;

const WORK_PER_SAVE: u32 = 20;

fn journal_path(report_path: &Path) -> PathBuf {
    let mut name = report_path.as_os_str().to_owned();
    name.push(".journal");
    name.into()
}

/// Claims a report's path and its journal's for this run.
pub fn claim(report_path: &Path) -> Result<()> {
    output::claim(report_path)?;
    if output::is_stream(report_path) { Ok(()) } else { output::claim(&journal_path(report_path)) }
}

/// A journal's first line ties it to one run.
fn heading<K>(report: &Report<K>) -> String {
    serde_json::json!({ "sweep": report.run.sweep, "started": report.run.started }).to_string()
}

pub struct Journal {
    report_path: PathBuf,
    file: Option<File>,
    next_save: Instant,
    /// A hung card can take its host down with it, so a device's rows are synced to the disk.
    syncs: bool,
}

impl Journal {
    /// Touches no file until the first row, so an earlier report survives a run that gets nowhere.
    pub fn new(report_path: &Path) -> Self {
        Self {
            report_path: report_path.into(),
            file: None,
            next_save: Instant::now(),
            syncs: false,
        }
    }

    pub fn has_started(&self) -> bool {
        self.file.is_some()
    }

    /// Makes `row`, which the report already holds, outlast this process. The report is asked for
    /// only when it is due to be saved.
    pub fn record<K: Serialize, R: Borrow<Report<K>>>(
        &mut self,
        row: &impl Serialize,
        report: impl FnOnce() -> R,
    ) -> Result<()> {
        if output::is_stream(&self.report_path) {
            return Ok(());
        }
        let path = journal_path(&self.report_path);
        let cannot_write = || format!("cannot write {}", path.display());
        if let Some(file) = &mut self.file {
            file.write_all(format!("{}\n", serde_json::to_string(row)?).as_bytes())
                .with_context(cannot_write)?;
            if self.syncs {
                file.sync_data().with_context(cannot_write)?;
            }
        }
        let now = Instant::now();
        if self.file.is_some() && now < self.next_save {
            return Ok(());
        }
        let report = report();
        let report = report.borrow();
        store::save(&self.report_path, report)?;
        self.next_save = Instant::now() + now.elapsed() * WORK_PER_SAVE;
        if self.file.is_none() {
            let mut file = File::create(&path).with_context(cannot_write)?;
            file.write_all(format!("{}\n", heading(report)).as_bytes())
                .with_context(cannot_write)?;
            (self.file, self.syncs) = (Some(file), report.backend == BackendKind::Device);
        }
        Ok(())
    }

    /// Writes the whole report, after which the journal holds nothing more than it.
    pub fn finish<K: Serialize>(self, report: &Report<K>) -> Result<()> {
        store::save(&self.report_path, report)?;
        // A journal left behind is harmless: it repeats the report, or belongs to another run.
        let path = journal_path(&self.report_path);
        if !output::is_stream(&self.report_path) && !path.is_symlink() {
            let _ = fs::remove_file(path);
        }
        Ok(())
    }
}

/// Adds the rows of the journal beside `report_path`, if it belongs to this unfinished report.
pub(super) fn recover(report_path: &Path, report: &mut Report) -> Result<()> {
    if report.run.complete {
        return Ok(());
    }
    let path = journal_path(report_path);
    output::reading(&path)?;
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let mut lines = bytes.split(|&byte| byte == b'\n');
    if lines.next() != Some(heading(report).as_bytes()) {
        return Ok(());
    }
    let mut rows: HashMap<usize, Row> = report.rows.drain(..).map(|row| (row.index, row)).collect();
    // A kill or a full disk can cut the last line short; its case simply runs again.
    let read = |line| Row::read(report.kind, serde_json::from_slice(line).ok()?).ok();
    rows.extend(lines.filter_map(read).map(|row| (row.index, row)));
    report.rows = rows.into_values().collect();
    report.rows.sort_by_key(|row| row.index);
    Ok(())
}
