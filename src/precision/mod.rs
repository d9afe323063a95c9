//! A setting for each matmul of a model, and the planner that chooses them. This room sees graphs
//! and their sites, never a model.

mod chooser;
mod file;
pub mod plan;
mod variant;

pub use chooser::{Chooser, Layer};
pub use file::VariantFile;
pub use plan::Findings;
pub use variant::{Override, Setting, Variant};
