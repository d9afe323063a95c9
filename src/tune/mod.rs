//! The search for the fastest setting that meets an accuracy budget: the timing model ranks, the
//! emulator rejects, and a card measures the few that lead.

pub mod measurements;
pub mod model;
mod screen;
mod space;
mod workload;

pub use screen::{Screened, screen};
pub use space::Space;
pub use workload::Tuning;

use crate::metrics::Accuracy;
use crate::record::Role;
use crate::workload::matmul::Trial;

/// A legal case that might win.
#[derive(Clone)]
struct Contender {
    trial: Trial,
    role: Role,
    predicted_us: f64,
}

/// A contender that the emulator has run.
#[derive(Clone)]
struct Scored {
    contender: Contender,
    accuracy: Accuracy,
    /// How it misses the budget.
    failure: Option<String>,
}
