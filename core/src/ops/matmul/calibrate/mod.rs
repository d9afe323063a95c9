//! Fitting the timing model's constants to measured times, and judging the fit.

mod fit;
mod measurement;
mod score;

use std::collections::BTreeSet;

use rayon::prelude::*;

pub use measurement::{Measurement, Regret, TimedCase, shape_counts};
pub use score::{Errors, Score};

use super::coverage;
use crate::hardware::Card;

/// `start` with its constants fitted to the measurements. Those they say nothing about stay put.
pub fn calibrate(start: &Card, measurements: &[Measurement]) -> Card {
    let mut card = fitted(start, measurements);
    card.fitted = coverage::of(measurements.iter().map(|measurement| &measurement.case));
    card
}

pub fn fitted<T: TimedCase>(start: &Card, measurements: &[T]) -> Card {
    let four_digits = |_, value: f64| format!("{value:.3e}").parse().unwrap_or(value);
    fit::fit(start, measurements).map_constants(four_digits)
}

/// Each measurement's time by `card`.
pub fn predicted<T: TimedCase>(card: &Card, measurements: &[T]) -> Vec<f64> {
    measurements.iter().map(|row| row.predicted_us(card)).collect()
}

/// Each measurement's time by a fit that never saw its `group`. The groups are dealt out to at most
/// `folds` fits. A single group gives `None`.
pub fn held_out<'a, T: TimedCase, Group: Ord + Sync>(
    start: &Card,
    measurements: &'a [T],
    folds: usize,
    group: impl Fn(&'a T) -> Group + Sync,
) -> Option<Vec<f64>> {
    let groups = Vec::from_iter(BTreeSet::from_iter(measurements.iter().map(&group)));
    let folds = folds.min(groups.len());
    if folds < 2 {
        return None;
    }
    let fold_of = |row| groups.partition_point(|known| *known < group(row)) % folds;
    let cards: Vec<Card> = (0..folds)
        .into_par_iter()
        .map(|fold| {
            let others = measurements.iter().filter(|row| fold_of(row) != fold);
            fitted(start, &others.cloned().collect::<Vec<_>>())
        })
        .collect();
    Some(measurements.iter().map(|row| row.predicted_us(&cards[fold_of(row)])).collect())
}
