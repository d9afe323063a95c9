//! The emulator against recorded hardware results, and its fast kernels against its plain one.

mod actions;
#[path = "../common/mod.rs"]
mod common;
mod kernels;
mod metrics;
mod replay;
