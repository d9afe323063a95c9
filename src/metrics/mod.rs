//! Accuracy and timing statistics.

mod accuracy;
mod timing;

pub use accuracy::{Accuracy, Gate};
pub use timing::{Samples, median};
