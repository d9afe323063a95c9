//! A robot policy, from pixels to actions.

mod frames;
mod rollouts;
pub mod score;
mod sources;
mod stated;

pub use frames::FrameJournal;
pub use sources::{FrameShare, PolicySources};
pub use stated::PolicyInput;
