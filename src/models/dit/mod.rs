//! GR00T's diffusion transformer.

mod architecture;
mod config;
mod graph;
mod host;
mod layers;
pub(super) mod made_up;
mod model;
mod network;

pub use architecture::{Architecture, Attends, MAX_TOKENS};
pub use host::Modulations;
pub use layers::{DitStage, Layer};
pub use model::DitModel;
pub use network::{BackboneTokens, Dit, mask};
