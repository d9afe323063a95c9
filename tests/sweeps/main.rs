//! The sweeping commands, driven as a user would on the emulator.

mod accuracy;
mod answers;
mod batched_gemm;
mod case_keys;
#[path = "../common/mod.rs"]
mod common;
mod default_sweep;
mod guard;
mod outputs;
mod own_tensors;
mod placements;
#[path = "../common/profile.rs"]
mod profile;
mod real_tensors;
mod resume;
mod stated;
mod sweep_files;
mod tuned_placements;
mod usage;
