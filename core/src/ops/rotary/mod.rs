//! The two rotary embeddings.

mod halves;
mod llama;
mod tables;

pub use halves::Rotary;
pub use llama::RotaryLlama;
