//! The sweeping commands, driven as a user would on the emulator.

mod accuracy;
mod batched_gemm;
#[path = "../common/mod.rs"]
mod common;
mod default_sweep;
mod outputs;
mod real_tensors;
mod resume;
mod sweep_files;
mod usage;
