//! Finds the fastest dtype, math fidelity and program config that is still accurate on a
//! Tenstorrent Blackhole card. `docs/architecture.md` maps the modules.
//!
//! The product is the command line. A module is public only so that tests and benchmarks reach it.

pub mod backend;
mod case_keys;
pub mod cli;
mod models;
pub mod port;
pub mod precision;
pub mod record;
mod runner;
mod sweep;
pub mod tune;
pub mod views;
pub mod workload;

pub use gr00t_bench_core::{graph, hardware, metrics, ops, tensix, tensor};
use gr00t_bench_core::{groups, host_memory, named_enum, names, notes, output, text};
