//! How far predictions are from measurements, and what trusting them would cost.

use super::{Regret, TimedCase, shape_counts};

/// Quantiles of |predicted / measured - 1|.
#[derive(Debug, Clone, Copy)]
pub struct Errors {
    pub median: f64,
    pub p90: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Score {
    pub by_row: Errors,
    /// Each shape counts once here, however many rows it has.
    pub by_shape: Errors,
    pub regret: Option<Regret>,
}

impl Score {
    pub fn of<T: TimedCase>(measurements: &[T], predicted: &[f64]) -> Self {
        let counts = shape_counts(measurements);
        let errors = |weight: &dyn Fn(&T) -> f64| {
            let rows = measurements.iter().zip(predicted);
            Errors::of(rows.map(|(row, us)| ((us / row.us() - 1.0).abs(), weight(row))).collect())
        };
        Self {
            by_row: errors(&|_| 1.0),
            by_shape: errors(&|row| 1.0 / counts[&row.shape()] as f64),
            regret: T::regret(measurements, predicted),
        }
    }
}

impl Errors {
    /// Each pair is an error and its weight.
    fn of(mut errors: Vec<(f64, f64)>) -> Self {
        errors.sort_by(|a, b| a.0.total_cmp(&b.0));
        let total: f64 = errors.iter().map(|(_, weight)| weight).sum();
        let quantile = |share: f64| {
            let mut below = 0.0;
            let reached = errors.iter().find(|(_, weight)| {
                below += weight;
                below >= share * total
            });
            reached.map_or(f64::NAN, |(error, _)| *error)
        };
        Self { median: quantile(0.5), p90: quantile(0.9) }
    }
}
