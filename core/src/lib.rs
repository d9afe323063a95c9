//! The part of gr00t-bench that computes: tensors, the Tensix arithmetic, ttnn's operations and graphs of
//! them. It is a crate of its own so that only it need be optimised for the tests.
//!
//! The product is the command line, and any item here may change.

pub mod graph;
pub mod groups;
pub mod hardware;
pub mod host_memory;
pub mod metrics;
pub mod names;
pub mod notes;
pub mod ops;
pub mod output;
pub mod tensix;
pub mod tensor;
pub mod text;
