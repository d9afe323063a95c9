//! Finds the fastest dtype, math fidelity and program config that is still accurate on a
//! Tenstorrent Blackhole card. `docs/architecture.md` maps the modules.

pub mod backend;
mod case_keys;
pub mod cli;
#[deprecated = "it is kept for programs written against the first release; use the command line"]
mod compat;
pub mod console;
mod graph;
mod groups;
pub mod hardware;
mod host_memory;
pub mod metrics;
mod models;
pub mod names;
mod ops;
pub mod output;
mod precision;
mod record;
mod runner;
pub mod sweep;
pub mod tensix;
pub mod tensor;
pub mod text;
pub mod tune;
mod views;
pub mod workload;

#[allow(deprecated)]
pub use compat::{program, report};
