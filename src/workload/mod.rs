//! The things that are benchmarked, each written once as a graph with its f64 reference.

pub mod attention;
mod conditions;
pub mod dit;
mod extrapolation;
pub mod gemm;
pub mod graph_sweep;
mod job;
pub mod matmul;
pub mod measurement;
pub mod model;
pub mod network;
pub mod op;
pub mod policy;
pub mod replay;

pub use conditions::{Check, Conditions};
pub use job::{Job, Overview};
pub use measurement::{GatedAccuracy, run_and_time, set_times};
