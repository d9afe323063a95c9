//! Keeps a running sweep's results on disk.
//!
//! Rewriting the report after every case would take quadratic time. So each row is appended to
//! `REPORT.journal`, and the report is rewritten only as often as a twentieth of the time allows.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Report;
use super::store::{self, journal_heading, journal_path};
use crate::hardware::BackendKind;
use crate::output::{self, FileKind};

const WORK_PER_SAVE: u32 = 20;

const JOURNAL: FileKind =
    FileKind { name: "a journal", recognises: |_, head| head.starts_with(r#"{"sweep":"#) };

/// Claims the path of a report's journal. A stream has none.
pub fn claim(report_path: &Path) -> Result<()> {
    if output::is_stream(report_path) {
        return Ok(());
    }
    output::claim_all([journal_path(report_path)], JOURNAL)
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

    /// Makes `row`, which the report already holds, outlast this process.
    pub fn record<K: Serialize>(&mut self, row: &impl Serialize, report: &Report<K>) -> Result<()> {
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
        store::save(&self.report_path, report)?;
        self.next_save = Instant::now() + now.elapsed() * WORK_PER_SAVE;
        if self.file.is_none() {
            let mut file = File::create(&path).with_context(cannot_write)?;
            file.write_all(format!("{}\n", journal_heading(report)).as_bytes())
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
