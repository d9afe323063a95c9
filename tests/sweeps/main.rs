//! The sweeping commands, driven as a user would on the emulator.

mod accuracy;
mod batched_gemm;
mod case_keys;
#[path = "../common/mod.rs"]
mod common;
mod default_sweep;
mod outputs;
mod own_tensors;
mod placements;
mod real_tensors;
mod resume;
mod stated;
mod sweep_files;
mod tuned_placements;
mod usage;
