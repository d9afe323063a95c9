//! What a run leaves behind: typed rows, the report with its file and journal, and the formats of
//! other tools.

pub(crate) mod command;
pub(crate) mod journal;
mod keys;
mod kind;
mod lossless;
mod operation;
pub(crate) mod profiler;
mod provenance;
mod report;
mod row;
mod run;
#[cfg(test)]
mod schema;
mod scripts;
pub(crate) mod spreadsheet;
pub(crate) mod store;

pub(crate) use keys::*;
pub use keys::{AttentionShape, Layout, Method, Role};
pub(crate) use kind::{AnyKeys, Keys, Kind, Results, UnreadKeys};
pub(crate) use lossless::Lossless;
pub use lossless::fields;
pub(crate) use operation::Operation;
pub(crate) use report::Report;
pub use report::SCHEMA_VERSION;
pub(crate) use row::{AfterTiming, OnCard, Row};
pub use row::{Status, Times};
pub use run::{Run, Shard};
