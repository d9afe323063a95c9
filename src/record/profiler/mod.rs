//! The CSV of tt-metal's profiler, which tt-perf-report also reads.

mod attributes;
mod call;
mod chip;
mod codes;
mod config;
mod convolution;
mod flow;
mod operation;
mod program;
mod read;
mod settings;
mod sheet;
mod tensors;
mod write;

pub use attributes::numbers;
pub use call::{MatmulCalls, ProfiledMatmul};
pub use codes::NOT_MODELLED;
pub use flow::{CallId, Handover};
pub use operation::{OperationCall, ProfiledOperation, ShapeSource};
pub use read::{Profile, Selection, is_profile};
pub use write::write;

const OP_CODE: &str = "OP CODE";
const OP_TYPE: &str = "OP TYPE";
const DEVICE: &str = "DEVICE ID";
const ARCH: &str = "DEVICE ARCH";
const ATTRIBUTES: &str = "ATTRIBUTES";
const FIDELITY: &str = "MATH FIDELITY";
const CORES: &str = "CORE COUNT";
const AVAILABLE_CORES: &str = "AVAILABLE WORKER CORE COUNT";
const DURATION: &str = "DEVICE KERNEL DURATION [ns]";

/// An operation's name ends in this where its time was not measured.
const PREDICTED: &str = " (predicted)";
