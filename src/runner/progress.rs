//! A progress bar on a terminal, and an occasional plain line in a log.

use std::io::IsTerminal;

use indicatif::{ProgressBar, ProgressStyle};

use crate::console;
use crate::record::Row;

/// A log gets this many lines.
const LOG_LINES: u64 = 10;

pub(super) struct Progress {
    bar: ProgressBar,
    total: u64,
}

impl Progress {
    pub fn new(done: usize, total: usize) -> Self {
        let bar = if std::io::stderr().is_terminal() {
            ProgressBar::new(total as u64)
        } else {
            ProgressBar::hidden()
        };
        if let Ok(style) =
            ProgressStyle::with_template("{bar:30} {pos}/{len} cases, {eta} left {wide_msg}")
        {
            bar.set_style(style);
        }
        bar.set_position(done as u64);
        bar.reset_eta();
        Self { bar, total: total as u64 }
    }

    pub fn starting<K>(&self, row: &Row<K>) {
        self.bar.set_message(row.id.replace(char::is_control, " "));
    }

    pub fn finished<K>(&self, row: &Row<K>) {
        self.bar.inc(1);
        let done = self.bar.position();
        if row.status.is_fault() {
            let reason = row.error.as_deref().unwrap_or_default();
            self.bar
                .suspend(|| console::note(format_args!("{}: {}: {reason}", row.status, row.id)));
        }
        if self.bar.is_hidden()
            && done * LOG_LINES / self.total != (done - 1) * LOG_LINES / self.total
        {
            console::note(format_args!("{done}/{} cases", self.total));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
