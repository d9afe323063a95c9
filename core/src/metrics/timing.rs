//! The summary of repeated time measurements.

use serde::{Deserialize, Serialize};

pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let upper = *sorted.get(sorted.len() / 2)?;
    Some((sorted[(sorted.len() - 1) / 2] + upper) / 2.0)
}

/// Each sample is the time of one call, in microseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Samples {
    pub us: Vec<f64>,
    /// This is the interquartile range, which one disturbed sample does not widen.
    pub spread_us: f64,
}

impl Samples {
    /// Returns `None` if nothing was measured.
    pub fn new(us: Vec<f64>) -> Option<Self> {
        let mut sorted = us.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let quantile = |share: f64| {
            let rank = share * last as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            below + (above - below) * rank.fract()
        };
        Some(Self { spread_us: quantile(0.75) - quantile(0.25), us })
    }

    pub fn median(&self) -> Option<f64> {
        median(&self.us)
    }

    /// Neither is the faster if the medians are closer than the mean of the two spreads.
    pub fn ties_with(&self, other: &Self) -> bool {
        let gap = self.median().zip(other.median()).map(|(ours, theirs)| (ours - theirs).abs());
        gap.is_some_and(|gap| gap <= (self.spread_us + other.spread_us) / 2.0)
    }
}
