//! What a run leaves behind: typed rows, the report with its file and journal, and the formats of
//! other tools.

mod calls;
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
mod times;
pub mod words;

pub use calls::{CallInput, CallRecord, RecordedCall, calls_of};
pub use keys::*;
pub use kind::{AnyKeys, Keys, Kind, Results, UnreadKeys};
pub use lossless::{Lossless, fields};
pub use operation::TimedOperation;
pub use report::{Report, SCHEMA_VERSION};
pub use row::{OnCard, Row, Status};
pub use run::{Run, SweepShard};
pub use times::{AfterTiming, Times};
