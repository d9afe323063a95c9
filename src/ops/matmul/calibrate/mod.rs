//! Fitting the timing model's constants to measured times, and judging the fit.

mod fit;
mod score;

use std::collections::BTreeMap;

use rayon::prelude::*;

pub use score::{Errors, Regret, Score};

use super::{Blocking, Kernel, coverage, legality, on_card, timing};
use crate::hardware::{Card, Matmul};

/// A time from a real card.
#[derive(Debug, Clone, Copy)]
pub struct Measurement {
    case: Matmul,
    blocking: Blocking,
    us: f64,
}

impl Measurement {
    /// Fails with the broken rule if the model has no time for the case.
    pub(crate) fn of(case: Matmul, us: f64) -> Result<Self, String> {
        match legality::broken_rule(&case) {
            Some(rule) => Err(rule),
            None => Ok(Self { case, blocking: Blocking::of(&case), us }),
        }
    }

    fn shape(&self) -> [usize; 4] {
        [self.case.m, self.case.k, self.case.n, self.case.batch]
    }

    fn predicted_us(&self, card: &Card) -> f64 {
        let case = &on_card(&self.case, card);
        // Only this kernel's blocking depends on the card's banks.
        let by_bank = self.blocking.kernel == Kernel::DramSharded;
        timing::predict_us(case, &if by_bank { Blocking::of(case) } else { self.blocking }, card)
    }
}

/// How many measurements each shape has.
fn shape_counts(measurements: &[Measurement]) -> BTreeMap<[usize; 4], usize> {
    let mut counts = BTreeMap::new();
    for measurement in measurements {
        *counts.entry(measurement.shape()).or_default() += 1;
    }
    counts
}

/// `start` with its constants fitted to the measurements. Those they say nothing about stay put.
pub fn calibrate(start: &Card, measurements: &[Measurement]) -> Card {
    let four_digits = |_, value: f64| format!("{value:.3e}").parse().unwrap_or(value);
    let mut card = fit::fit(start, measurements).map_constants(four_digits);
    card.fitted = coverage::of(measurements.iter().map(|measurement| &measurement.case));
    card
}

/// How well `card` predicts the measurements.
pub fn score(card: &Card, measurements: &[Measurement]) -> Score {
    let predicted: Vec<f64> = measurements.iter().map(|row| row.predicted_us(card)).collect();
    Score::of(measurements, &predicted)
}

/// Scores each shape by a fit that never saw it. A single shape gives `None`.
pub fn cross_validate(start: &Card, measurements: &[Measurement], folds: usize) -> Option<Score> {
    let shapes: Vec<[usize; 4]> = shape_counts(measurements).into_keys().collect();
    let folds = folds.min(shapes.len());
    if folds < 2 {
        return None;
    }
    let fold_of = |row: &Measurement| shapes.partition_point(|shape| *shape < row.shape()) % folds;
    let cards: Vec<Card> = (0..folds)
        .into_par_iter()
        .map(|fold| {
            let others = measurements.iter().filter(|row| fold_of(row) != fold);
            calibrate(start, &others.copied().collect::<Vec<_>>())
        })
        .collect();
    let predicted: Vec<f64> =
        measurements.iter().map(|row| row.predicted_us(&cards[fold_of(row)])).collect();
    Some(Score::of(measurements, &predicted))
}
