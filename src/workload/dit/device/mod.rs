//! The DiT as a backend runs it.

mod graph;
mod layout;
mod weights;

pub use graph::{Builder, activation};
pub use layout::{Forecast, Layout};
pub use weights::{Weights, column_sources, lay_out, pad_heads};
