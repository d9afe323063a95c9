//! Accuracy, the limits that are set on it, and timing statistics.

mod accuracy;
mod limits;
mod logits;
mod timing;

/// Predicted times within this factor of the best count as equal, and the most accurate wins.
pub const NEAR_TIE: f64 = 1.01;

pub use accuracy::{Accuracy, ReferenceValue, mean};
pub use limits::{Figure, Limits, Measure};
pub use logits::Predictions;
pub use timing::{Samples, median};
