//! A precision for every matmul of a model: the cheapest mix within a budget for the final
//! output's error, on the planned input and on a held-out one.

mod activations;
mod budget;
mod findings;
mod mix;
mod planner;
mod search;
mod sensitivity;

pub use self::budget::{ErrorBudget, Outlook};
pub use self::findings::{Findings, HeldOut, Trial};
pub use self::planner::{PLAN, Planned, Planner};
pub use self::search::{Tactics, Trials};
pub use self::sensitivity::{LoadChunk, Sampled};
