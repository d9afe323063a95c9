//! How far predictions are from measurements, and what trusting them would cost.

use std::collections::HashMap;

use super::{Measurement, Timed, shape_counts};
use crate::hardware::{Matmul, MatmulConfig};

/// Quantiles of |predicted / measured - 1|.
#[derive(Debug, Clone, Copy)]
pub struct Errors {
    pub median: f64,
    pub p90: f64,
}

/// How much slower the model's first choice ran than the best, over the cases that were measured
/// with several configs.
#[derive(Debug, Clone, Copy)]
pub struct Regret {
    pub cases: usize,
    pub mean: f64,
    pub worst: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Score {
    pub by_row: Errors,
    /// Each shape counts once here, however many rows it has.
    pub by_shape: Errors,
    pub regret: Option<Regret>,
}

impl Score {
    pub(super) fn of<T: Timed>(measurements: &[T], predicted: &[f64]) -> Self {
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

impl Regret {
    pub(super) fn of(measurements: &[Measurement], predicted: &[f64]) -> Option<Self> {
        let mut rivals: HashMap<Matmul, Vec<(&Measurement, f64)>> = HashMap::new();
        for (row, &us) in measurements.iter().zip(predicted) {
            let case = Matmul { config: MatmulConfig::Auto, ..row.case };
            rivals.entry(case).or_default().push((row, us));
        }
        let regrets: Vec<f64> = (rivals.values())
            .filter(|rows| rows.iter().any(|(row, _)| row.blocking != rows[0].0.blocking))
            .filter_map(|rows| {
                let (chosen, _) = rows.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
                let best = rows.iter().map(|(row, _)| row.us).fold(f64::INFINITY, f64::min);
                Some(chosen.us / best - 1.0)
            })
            .collect();
        (!regrets.is_empty()).then(|| Self {
            cases: regrets.len(),
            mean: regrets.iter().sum::<f64>() / regrets.len() as f64,
            worst: regrets.iter().copied().fold(0.0, f64::max),
        })
    }
}
