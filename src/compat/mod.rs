//! Released signatures, as thin adapters over the types that succeeded them.
#![allow(deprecated)]

pub(crate) mod axes;
pub(crate) mod backend;
pub(crate) mod dit;
pub(crate) mod driver;
pub(crate) mod gate;
pub(crate) mod hardware;
pub(crate) mod jobs;
mod op_times;
pub mod program;
pub mod report;
mod tensix;
pub(crate) mod workload;

/// A value as another type that has the same form in files.
fn converted<T: serde::de::DeserializeOwned>(value: impl serde::Serialize) -> anyhow::Result<T> {
    Ok(serde_json::from_value(serde_json::to_value(value)?)?)
}
