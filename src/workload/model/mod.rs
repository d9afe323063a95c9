//! A whole model at each precision variant: one row for each, with every layer's figures inside it.

mod forecast;
mod scoring;
mod sources;
mod subject;
mod timing;

pub use self::sources::ModelSources;
pub use self::subject::{DEFAULT_VARIANTS, ModelGate, WholeModel};
