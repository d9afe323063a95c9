//! Whether `tune` is worth running after a sweep.

use crate::hardware::{Card, Matmul};
use crate::ops::matmul::{assess, fastest_config};
use crate::record::{Report, Row};

/// A smaller speed-up could be the model's own error.
const CLEARLY_FASTER: f64 = 1.2;

/// Returns a sentence if the model expects another config to beat some winner at its own setting.
pub fn hint(report: &Report, card: &Card) -> Option<String> {
    let speedup = |winner: &&Row| {
        let case = report.matmul(winner).ok()?;
        let best = Matmul { config: fastest_config(&case, card), ..case };
        Some(winner.times.predicted_us? / assess(&best, card).predicted_us?)
    };
    let winners = report.winners();
    let clear: Vec<f64> =
        winners.iter().filter_map(speedup).filter(|&ratio| ratio >= CLEARLY_FASTER).collect();
    let most = clear.iter().copied().reduce(f64::max)?;
    Some(format!(
        "`gr00t-bench tune` would find a faster config for {} of {} shapes, by up to a predicted {most:.1}x.",
        clear.len(),
        winners.len()
    ))
}
