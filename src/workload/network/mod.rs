//! Precision variants of any network as a job, and the plan that designs one.

mod job;
mod plan;
mod subject;

pub use job::NetworkJob;
pub use subject::{NamedOutputs, Planning, Subject, VariantRun, configs, graph_bytes};
