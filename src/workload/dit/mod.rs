//! GR00T's diffusion transformer: any of its blocks alone, or the whole stack in a chain.
//!
//! A [`Problem`] is the model and its inputs, and [`Golden`] is what they should give. [`DitSweep`]
//! scores precision variants, and [`plan`] designs one.

mod golden;
pub mod plan;
mod problem;
mod record;
mod score;
mod sweep;

pub use golden::Golden;
pub use golden::{Context, Step};
pub use problem::{Problem, Scope, Sources};
pub use sweep::DEFAULT_VARIANTS;
pub use sweep::DitSweep;

pub use crate::graph::{Blocks, MAX_BLOCKS, Projection, Stage};
pub use crate::models::dit::{Architecture, Model};
