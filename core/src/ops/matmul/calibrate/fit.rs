//! Levenberg-Marquardt on the logarithms of the constants, which keeps them positive.

use ndarray::{Array1, Array2, Axis};

use super::{TimedCase, shape_counts};
use crate::hardware::Card;

/// Errors beyond this count by their size rather than its square, so that an outlier moves little.
const NOISE: f64 = 0.03;
/// No constant moves by more than e to this power, about 20 times.
const MAX_CHANGE: f64 = 3.0;
const ITERATIONS: usize = 30;
const RETRIES: usize = 8;
const DERIVATIVE_STEP: f64 = 1e-4;

/// The loss that the fit lowers: each row's weighted error, and the distance from the start.
struct Objective<'a, T> {
    start: &'a Card,
    measurements: &'a [T],
    weights: Array1<f64>,
}

impl<T: TimedCase> Objective<'_, T> {
    fn card(&self, changes: &Array1<f64>) -> Card {
        self.start.map_constants(|place, value| match T::CONSTANTS.contains(&place) {
            true => value * changes[place - T::CONSTANTS.start].exp(),
            false => value,
        })
    }

    fn log_errors(&self, changes: &Array1<f64>) -> Array1<f64> {
        let card = self.card(changes);
        self.measurements.iter().map(|row| (row.predicted_us(&card) / row.us()).ln()).collect()
    }

    fn loss(&self, changes: &Array1<f64>, errors: &Array1<f64>) -> f64 {
        self.weights.dot(&errors.mapv(|error| error.hypot(NOISE)))
            + T::PRIOR * changes.dot(changes) / 2.0
    }

    /// The loss's gradient, and the Gauss-Newton estimate of its curvature.
    fn slopes(&self, changes: &Array1<f64>, errors: &Array1<f64>) -> (Array1<f64>, Array2<f64>) {
        let mut jacobian = Array2::zeros((changes.len(), errors.len()));
        for (place, mut row) in jacobian.axis_iter_mut(Axis(0)).enumerate() {
            let mut nudged = changes.clone();
            nudged[place] += DERIVATIVE_STEP;
            row.assign(&((self.log_errors(&nudged) - errors) / DERIVATIVE_STEP));
        }
        let weighted = &jacobian * &(&self.weights / &errors.mapv(|error| error.hypot(NOISE)));
        (weighted.dot(errors) + T::PRIOR * changes, weighted.dot(&jacobian.t()))
    }
}

pub(super) fn fit<T: TimedCase>(start: &Card, measurements: &[T]) -> Card {
    // A long sweep of one shape tells more than one row, but must not drown the other shapes.
    let counts = shape_counts(measurements);
    let weights = measurements.iter().map(|row| (counts[&row.shape()] as f64).powf(-0.5)).collect();
    let objective = Objective { start, measurements, weights };

    let mut changes = Array1::zeros(T::CONSTANTS.len());
    let mut errors = objective.log_errors(&changes);
    let mut damping = 1.0;
    for _ in 0..ITERATIONS {
        let (gradient, curvature) = objective.slopes(&changes, &errors);
        let loss = objective.loss(&changes, &errors);
        let better = (0..RETRIES).find_map(|_| {
            let damped = &curvature + &(Array2::<f64>::eye(changes.len()) * (damping + T::PRIOR));
            let step = solve(damped, gradient.clone());
            let next = (&changes - &step).mapv(|change| change.clamp(-MAX_CHANGE, MAX_CHANGE));
            let next_errors = objective.log_errors(&next);
            let improves = objective.loss(&next, &next_errors) < loss;
            damping *= if improves { 0.25 } else { 5.0 };
            improves.then_some((next, next_errors))
        });
        let Some(better) = better else { break };
        (changes, errors) = better;
    }
    objective.card(&changes)
}

/// Gauss-Jordan elimination. The matrix is positive definite, so it needs no pivoting.
fn solve(mut matrix: Array2<f64>, mut right: Array1<f64>) -> Array1<f64> {
    for pivot in 0..right.len() {
        let pivot_row = matrix.row(pivot).to_owned();
        for row in (0..right.len()).filter(|&row| row != pivot) {
            let factor = matrix[[row, pivot]] / pivot_row[pivot];
            matrix.row_mut(row).scaled_add(-factor, &pivot_row);
            right[row] -= factor * right[pivot];
        }
    }
    right / matrix.diag()
}
