//! GR00T's diffusion transformer: any of its blocks alone, or the whole stack in a chain.
//!
//! A [`Problem`] is the model and its inputs, [`Golden`] what they should give, and a [`Variant`] the
//! precision of each matmul. [`DitSweep`] scores variants, and [`plan`] designs one.

mod device;
mod golden;
mod model;
pub mod plan;
mod problem;
mod record;
mod reference;
mod score;
mod stage;
mod sweep;
mod variant;

pub use golden::Golden;
pub use model::{Architecture, Model};
pub use problem::{Problem, Scope, Sources};
pub use stage::{Blocks, MAX_BLOCKS, Projection, Stage};
pub use sweep::{DitSweep, Settings};
pub use variant::{Override, Setting, SweepFile, Variant};
