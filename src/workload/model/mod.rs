//! A whole model at each precision variant: one row for each, with every layer's figures inside it.

mod forecast;
mod inference;
mod pass;
mod scorer;
mod sources;
mod subject;
mod timing;

pub(super) use self::inference::{Columns, Inference};
pub(super) use self::pass::{Activations, Pass};
pub(super) use self::scorer::{Scorer, tactics};
pub use self::sources::ModelSources;
pub use self::subject::{DEFAULT_VARIANTS, ModelGate, WholeModel};
