//! What makes one run of a program worse than another, besides its lines' errors and times.

use super::change::{Change, percent};
use crate::record::{AnyKeys, Report, Results, Row};

/// Finds a line that has stopped being exact or has a new trap. A new line has no `old` row.
pub(super) fn new_doubt(old: Option<&Row>, new: &Row) -> Option<(Change, String)> {
    let AnyKeys::Line(now) = &*new.keys else { return None };
    let (was_exact, had_traps) = match old.map(|row| &*row.keys) {
        Some(AnyKeys::Line(was)) => (was.exact, was.traps.len()),
        _ => (true, 0),
    };
    // A trap's words may hold sizes or line numbers, so traps are only counted.
    let trap = now.traps.get(had_traps).map(|trap| format!("trap: {trap}"));
    let inexact = now.inexact.as_ref().filter(|_| was_exact).map(|why| format!("not exact: {why}"));
    Some((Change::NewlyFailing, inexact.or(trap)?))
}

/// Finds what no one line shows: new lines may add time, or make the first NaN.
pub(super) fn losses(old: &Report, new: &Report, time_threshold: Option<f64>) -> Vec<String> {
    let (Results::Run(was), Results::Run(now)) = (&*old.results, &*new.results) else {
        return Vec::new();
    };
    let ratio = now.predicted_us / was.predicted_us;
    let is_slower = old.run.complete
        && was.predicted_us > 0.0
        && time_threshold.is_some_and(|most| ratio > 1.0 + most);
    let special = now.first_non_finite.as_ref().filter(|_| was.first_non_finite.is_none());
    let losses = [
        now.failure.as_ref().map(|_| "the program did not finish".into()),
        special.map(|event| format!("a first {} at {}:{}", event.what, event.file, event.line)),
        is_slower.then(|| format!("total predicted time {}", percent(ratio))),
    ];
    losses.into_iter().flatten().collect()
}
