//! A progress bar on a terminal, and an occasional plain line in a log.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::console;
use crate::record::Row;

/// A log gets a line after each of these, so a short run leaves none.
const LOG_INTERVAL: Duration = Duration::from_secs(20);

pub(super) struct Progress {
    bar: ProgressBar,
    total: usize,
    logged: Instant,
}

impl Progress {
    pub fn new(done: usize, total: usize) -> Self {
        let bar = console::progress_bar(total, "cases, {eta} left {wide_msg}");
        bar.set_position(done as u64);
        bar.reset_eta();
        Self { bar, total, logged: Instant::now() }
    }

    pub fn starting<K>(&self, row: &Row<K>) {
        self.bar.set_message(row.id.replace(char::is_control, " "));
    }

    pub fn finished<K>(&mut self, row: &Row<K>) {
        self.bar.inc(1);
        let done = self.bar.position();
        if row.status.is_fault() {
            let reason = row.error.as_deref().unwrap_or_default();
            self.bar
                .suspend(|| console::note(format_args!("{}: {}: {reason}", row.status, row.id)));
        }
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            console::note(format_args!("{done}/{} cases", self.total));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
