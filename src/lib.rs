//! Finds the fastest dtype, math fidelity and program config that is still accurate on a
//! Tenstorrent Blackhole card. `docs/architecture.md` maps the modules.
//!
//! The product is the command line. A module is public only so that tests and benchmarks reach it.

pub mod backend;
mod case_keys;
pub mod cli;
pub mod graph;
mod groups;
pub mod hardware;
mod host_memory;
pub mod metrics;
mod models;
mod names;
mod notes;
pub mod ops;
mod output;
pub mod port;
pub mod precision;
pub mod record;
mod runner;
mod sweep;
pub mod tensix;
pub mod tensor;
mod text;
pub mod tune;
pub mod views;
pub mod workload;
