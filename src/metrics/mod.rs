//! Accuracy, the limits that are set on it, and timing statistics.

mod accuracy;
mod limits;
mod logits;
mod timing;

pub use accuracy::Accuracy;
pub(crate) use limits::{Figure, Limits, Measure};
pub(crate) use logits::Predictions;
pub use timing::{Samples, median};

#[allow(deprecated)]
pub use crate::compat::gate::Gate;
