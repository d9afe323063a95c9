//! The versioned report, and everything derived from it.

pub mod journal;
mod provenance;
mod row;
mod schema;
mod shared_entry;
pub mod store;
pub mod tables;
pub mod ttnn_module;
pub mod views;

pub use row::{Row, Status, Times, fields};
pub use schema::{Kind, Report, Run, SCHEMA_VERSION, Shard};

pub use crate::groups::grouped;
