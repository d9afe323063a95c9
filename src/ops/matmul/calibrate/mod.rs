//! Fitting the timing model's constants to measured times, and judging the fit.

mod fit;
mod score;

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;

pub use score::{Errors, Regret, Score};

use super::{Blocking, Kernel, coverage, legality, on_card, timing};
use crate::hardware::{Card, Matmul};

/// A measured time of any operation, as the fit sees it.
pub trait Timed: Clone + Sync {
    /// The places among [`Card::constants`] of those that such times decide.
    const CONSTANTS: Range<usize>;
    /// The pull towards the starting values, which holds constants that the data leave open.
    const PRIOR: f64;
    /// Rows of one shape share their weight, and are held out together.
    type Shape: Ord + Sync;

    fn shape(&self) -> Self::Shape;

    fn us(&self) -> f64;

    fn predicted_us(&self, card: &Card) -> f64;

    fn regret(_rows: &[Self], _predicted: &[f64]) -> Option<Regret> {
        None
    }
}

/// A time from a real card.
#[derive(Debug, Clone, Copy)]
pub struct Measurement {
    case: Matmul,
    blocking: Blocking,
    us: f64,
}

impl Measurement {
    /// Fails with the broken rule if the model has no time for the case.
    pub fn of(case: Matmul, us: f64) -> Result<Self, String> {
        match legality::broken_rule(&case) {
            Some(rule) => Err(rule),
            None => Ok(Self { case, blocking: Blocking::of(&case), us }),
        }
    }
}

impl Timed for Measurement {
    const CONSTANTS: Range<usize> = Card::MATMUL_CONSTANTS;
    const PRIOR: f64 = 0.03;
    type Shape = [usize; 4];

    fn us(&self) -> f64 {
        self.us
    }

    fn regret(rows: &[Self], predicted: &[f64]) -> Option<Regret> {
        Regret::of(rows, predicted)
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
pub fn shape_counts<T: Timed>(measurements: &[T]) -> BTreeMap<T::Shape, usize> {
    let mut counts = BTreeMap::new();
    for measurement in measurements {
        *counts.entry(measurement.shape()).or_default() += 1;
    }
    counts
}

/// `start` with its constants fitted to the measurements. Those they say nothing about stay put.
pub fn calibrate(start: &Card, measurements: &[Measurement]) -> Card {
    let mut card = fitted(start, measurements);
    card.fitted = coverage::of(measurements.iter().map(|measurement| &measurement.case));
    card
}

pub fn fitted<T: Timed>(start: &Card, measurements: &[T]) -> Card {
    let four_digits = |_, value: f64| format!("{value:.3e}").parse().unwrap_or(value);
    fit::fit(start, measurements).map_constants(four_digits)
}

/// How well `card` predicts the measurements.
pub fn score(card: &Card, measurements: &[Measurement]) -> Score {
    scored(card, measurements)
}

pub fn scored<T: Timed>(card: &Card, measurements: &[T]) -> Score {
    let predicted: Vec<f64> = measurements.iter().map(|row| row.predicted_us(card)).collect();
    Score::of(measurements, &predicted)
}

/// Scores each shape by a fit that never saw it. A single shape gives `None`.
pub fn cross_validate(start: &Card, measurements: &[Measurement], folds: usize) -> Option<Score> {
    held_out(start, measurements, folds)
}

pub fn held_out<T: Timed>(start: &Card, measurements: &[T], folds: usize) -> Option<Score> {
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
