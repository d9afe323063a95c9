//! GR00T's diffusion transformer: any of its blocks alone, or the whole stack in a chain.
//!
//! A [`DitProblem`] is the model and its inputs. A [`DitSubject`] scores variants of it against the
//! user's taps, or against the f64 reference where there is no tap.

mod chain;
mod findings;
mod golden;
mod inputs;
mod problem;
mod score;
mod subject;
mod tap_folder;
mod tap_map;

pub use problem::{DitProblem, DitSources, Scope};
pub use subject::{DEFAULT_VARIANTS, DitSubject};
