//! How far chance moves a time between two runs. Every change here is the logarithm of a ratio.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::metrics::median;

/// This share of unchanged nights may fail through any one case, and again through the mean.
const FALSE_ALARMS: f64 = 0.01;
/// Until the cases show otherwise, each time is taken to move by 2% in each of the two runs.
const ASSUMED_DEVIATION: f64 = 0.02 * std::f64::consts::SQRT_2;
/// That assumption weighs as much as this many cases.
const ASSUMED_CASES: f64 = 8.0;
/// Fewer cases than this cannot show a shared drift, or that a card is quiet.
const ENOUGH_CASES: usize = 6;
/// A case this many deviations from the others has changed, and says nothing about noise.
const OUTLIER: f64 = 4.0;
/// From here on Student's distribution is as good as normal.
const MOST_FREEDOM: f64 = 1000.0;

/// A ratio compares one time in two runs.
#[derive(Clone, Copy)]
pub(super) struct Ratio {
    pub change: f64,
    /// Its own samples give it this standard error.
    pub sampling: f64,
}

/// This is the noise of times of one kind. The default is no noise, as predicted times have.
#[derive(Clone, Copy, Default)]
pub(super) struct Noise {
    /// All cases moved together by this much, which is too little to count.
    pub drift: f64,
    /// This is the standard deviation of a ratio.
    pub deviation: f64,
    /// Chance may put the furthest case this far from the drift.
    pub limit: f64,
    /// This is the limit for a figure that is judged alone, as the mean is.
    pub lone_limit: f64,
    median_sampling: f64,
    standard_errors: f64,
}

impl Noise {
    /// `judged` counts the times of every kind, since each is a chance of a false alarm.
    pub fn of(ratios: &[Ratio], judged: usize, threshold: f64) -> Self {
        let median_of = |figure: &dyn Fn(&Ratio) -> f64| {
            median(&ratios.iter().map(figure).collect::<Vec<_>>()).unwrap_or_default()
        };
        let mut changes: Vec<f64> = ratios.iter().map(|ratio| ratio.change).collect();
        changes.sort_by(f64::total_cmp);
        // The lower median stays among the unchanged cases when half are slower.
        let middle = changes[(changes.len() - 1) / 2];
        let median_sampling = median_of(&|ratio| ratio.sampling);
        let (mut assumed, mut drift) = (ASSUMED_DEVIATION.hypot(median_sampling), 0.0);
        if ratios.len() >= ENOUGH_CASES {
            // Six median distances are four deviations, which leaves room for a calm night.
            assumed = assumed.min(6.0 * median_of(&|ratio| (ratio.change - middle).abs()));
            drift = if middle.abs() <= threshold.ln_1p() { middle } else { 0.0 };
        }
        let (deviation, freedom) = clipped_deviation(&changes, middle, assumed);
        Self {
            drift,
            deviation,
            limit: deviation * deviations(freedom, judged),
            lone_limit: deviation * deviations(freedom, 1),
            median_sampling,
            standard_errors: deviations(MOST_FREEDOM, judged),
        }
    }

    /// Returns the limit for one case. A few samples estimate their own noise badly, so the median
    /// case's stands in unless they are far noisier.
    pub fn limit_for(&self, Ratio { sampling, .. }: Ratio) -> f64 {
        let typical = self.median_sampling;
        self.limit
            .max(self.standard_errors * if sampling > 2.5 * typical { sampling } else { typical })
    }
}

/// Returns the deviation of the changes that are no outliers, and its degrees of freedom. It grows
/// from the assumed one, so it takes in noise of any width but stops at the gap before a regression.
fn clipped_deviation(changes: &[f64], middle: f64, assumed: f64) -> (f64, f64) {
    let (mut deviation, mut freedom) = (assumed, ASSUMED_CASES);
    for _ in 0..20 {
        let is_near = |change: &&f64| (*change - middle).abs() <= OUTLIER * deviation;
        let near: Vec<f64> = changes.iter().filter(is_near).copied().collect();
        let mean = near.iter().sum::<f64>() / near.len() as f64;
        let squares: f64 = near.iter().map(|change| (change - mean).powi(2)).sum();
        freedom = ASSUMED_CASES + near.len() as f64 - 1.0;
        deviation = ((ASSUMED_CASES * assumed.powi(2) + squares) / freedom).sqrt();
    }
    (deviation, freedom)
}

/// The furthest of `judged` figures exceeds this many deviations on [`FALSE_ALARMS`] of nights.
fn deviations(freedom: f64, judged: usize) -> f64 {
    StudentsT::new(0.0, 1.0, freedom.min(MOST_FREEDOM))
        .map_or(0.0, |student| student.inverse_cdf(1.0 - FALSE_ALARMS / judged as f64))
}
