//! What a run leaves behind: typed rows, the report with its file and journal, and the formats of
//! other tools.

pub mod command;
pub mod journal;
mod keys;
mod kind;
mod lossless;
mod operation;
pub mod profiler;
mod provenance;
mod report;
mod row;
mod run;
#[cfg(test)]
mod schema;
mod scripts;
pub mod spreadsheet;
pub mod store;

pub use keys::*;
pub use keys::{AttentionShape, Layout, Method, Role};
pub use kind::{AnyKeys, Keys, Kind, Results, UnreadKeys};
pub use lossless::Lossless;
pub use lossless::fields;
pub use operation::Operation;
pub use report::Report;
pub use report::SCHEMA_VERSION;
pub use row::{AfterTiming, OnCard, Row};
pub use row::{Status, Times};
pub use run::{Run, Shard};
