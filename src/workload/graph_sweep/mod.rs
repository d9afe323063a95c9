//! The job of every sweep whose cases are one graph each. A workload implements [`GraphCase`].

mod bench;
mod case;
mod job;
mod sample;

pub use bench::Bench;
pub use case::{CaseFindings, GraphCase};
pub use job::GraphSweep;
pub use sample::TileSample;
