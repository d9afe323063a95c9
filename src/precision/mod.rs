//! A setting for each site of a model, the pass that applies them, and the planner that chooses them.
//! This room sees graphs and their sites, never a model.

mod checks;
mod file;
mod lower;
mod pattern;
pub mod plan;
mod schedule;
mod stage;
mod tuning;
mod variant;

pub use file::VariantFile;
pub use lower::{Lowering, attention_cuts, norm_shards, norm_subblock, part_grids};
pub use pattern::{Blocks, MAX_BLOCKS, SitePattern, block_of};
pub use plan::Findings;
pub use schedule::Turn;
pub use stage::Stage;
pub use tuning::TuningScope;
pub use variant::{Override, Setting, Variant};
