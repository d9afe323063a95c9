//! Attention as a DiT or an LLM runs it: head-major q, k and v in, token-major out.

mod case;
mod host;
mod inputs;
mod sweep_file;

pub use case::AttentionCase;
pub use inputs::OwnQkv;
pub use sweep_file::{AttentionAxes, AttentionGate, AttentionSweepFile, ChunkRows};
