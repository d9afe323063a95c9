//! Accuracy, the limits that are set on it, and timing statistics.

mod accuracy;
mod limits;
mod logits;
mod timing;

pub use accuracy::Accuracy;
pub use limits::{Figure, Limits, Measure};
pub use logits::Predictions;
pub use timing::{Samples, median};
