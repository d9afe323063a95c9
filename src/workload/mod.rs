//! The things that are benchmarked, each written once as a graph with its f64 reference.

pub mod attention;
mod conditions;
pub mod dit;
pub mod gemm;
mod job;
pub mod matmul;
pub(crate) mod measurement;
pub(crate) mod model;
pub(crate) mod op;
pub mod replay;
mod trial;

pub(crate) use conditions::Conditions;
pub(crate) use job::{Job, Overview};
pub(crate) use measurement::{GatedAccuracy, run_and_time, set_times};

#[allow(deprecated)]
pub use crate::compat::workload::{Description, Workload, measure};
