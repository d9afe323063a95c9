//! A robot policy, from pixels to actions.

mod frames;
mod rollouts;
pub mod score;
mod sources;

pub use frames::FrameJournal;
pub use sources::{FrameShare, PolicyInput, PolicySources};
