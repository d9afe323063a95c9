//! A setting for each matmul of a model, and the planner that chooses them. This room sees graphs
//! and their sites, never a model.

mod chooser;
mod file;
pub(crate) mod plan;
mod variant;

pub(crate) use chooser::{Chooser, Layer};
pub(crate) use file::VariantFile;
pub(crate) use plan::Findings;
pub(crate) use variant::{Override, Setting, Variant};
