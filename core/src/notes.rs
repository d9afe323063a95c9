//! What work in progress has to tell the user. Notes and warnings are `log` records, and the command
//! line decides how those and a task's progress look.

use std::fmt::Display;
use std::sync::OnceLock;

/// Warns that something the user stated is not followed.
pub fn no_effect(what: impl Display, why: &str) {
    log::warn!("{what} has no effect {why}");
}

/// How far a long task has come.
pub struct Task {
    pub label: String,
    pub done: usize,
    pub total: usize,
    pub unit: &'static str,
}

/// Shows one task each time that it changes, until it is dropped.
pub type Meter = Box<dyn FnMut(&Task) + Send>;

static NEW_METER: OnceLock<fn(&Task) -> Meter> = OnceLock::new();

pub fn show_progress_with(new_meter: fn(&Task) -> Meter) {
    NEW_METER.get_or_init(|| new_meter);
}

pub struct Progress {
    task: Task,
    meter: Option<Meter>,
}

impl Progress {
    pub fn new(label: &str, total: usize, unit: &'static str) -> Self {
        Self::of(Task { label: label.into(), done: 0, total, unit })
    }

    /// A sweep's cases, of which `done` are resumed.
    pub fn of_cases(done: usize, total: usize) -> Self {
        Self::of(Task { label: String::new(), done, total, unit: "cases" })
    }

    fn of(task: Task) -> Self {
        Self { meter: NEW_METER.get().map(|new_meter| new_meter(&task)), task }
    }

    pub fn relabel(&mut self, label: &str) {
        self.task.label = label.into();
        self.show();
    }

    pub fn advance(&mut self) {
        self.task.done += 1;
        self.show();
    }

    fn show(&mut self) {
        self.meter.iter_mut().for_each(|meter| meter(&self.task));
    }
}
