//! Fitting the timing model's constants to measured times, and judging the fit.

mod fit;
mod measurement;
mod score;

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

/// How well `card` predicts the measurements.
pub fn scored<T: TimedCase>(card: &Card, measurements: &[T]) -> Score {
    let predicted: Vec<f64> = measurements.iter().map(|row| row.predicted_us(card)).collect();
    Score::of(measurements, &predicted)
}

/// Scores each shape by a fit that never saw it. A single shape gives `None`.
pub fn held_out<T: TimedCase>(start: &Card, measurements: &[T], folds: usize) -> Option<Score> {
    let shapes: Vec<T::Shape> = shape_counts(measurements).into_keys().collect();
    let folds = folds.min(shapes.len());
    if folds < 2 {
        return None;
    }
    let fold_of = |row: &T| shapes.partition_point(|shape| *shape < row.shape()) % folds;
    let cards: Vec<Card> = (0..folds)
        .into_par_iter()
        .map(|fold| {
            let others = measurements.iter().filter(|row| fold_of(row) != fold);
            fitted(start, &others.cloned().collect::<Vec<_>>())
        })
        .collect();
    let predicted: Vec<f64> =
        measurements.iter().map(|row| row.predicted_us(&cards[fold_of(row)])).collect();
    Some(Score::of(measurements, &predicted))
}
