//! The words that say where a report's numbers came from, so that every view says the same.

use crate::hardware::DeviceKind;
use crate::report::{Report, Row, Status};

/// `measured` or `predicted`: what [`Report::time_us`] gives.
pub fn time_basis(report: &Report) -> &'static str {
    if report.device.is_silicon() { "measured" } else { "predicted" }
}

/// Such as `emulator, 11x10, times predicted`.
pub fn origin(report: &Report) -> String {
    let [columns, rows] = report.device.grid;
    format!("{}, {columns}x{rows}, times {}", report.device.label(), time_basis(report))
}

/// What a reader must know before acting on the numbers.
pub fn caveats(report: &Report) -> Vec<String> {
    let mut caveats = Vec::new();
    let has_cases = !report.rows.is_empty();
    if has_cases && !report.device.is_silicon() {
        caveats.push("Times are predicted by a model; nothing was measured on a card.".into());
        let winners = report.winners();
        let outside = winners.iter().filter(|row| row.text("extrapolated") != "-").count();
        if outside > 0 {
            let of = winners.len();
            caveats.push(format!(
                "For {outside} of {of} winners, that is outside the model's fitted data."
            ));
        }
    }
    if report.device.kind == Some(DeviceKind::Mock) {
        caveats.push("The mock device computes nothing, so accuracy is unknown.".into());
    } else if has_cases && !report.rows.iter().any(|row| row.accuracy.is_scored()) {
        caveats.push("Accuracy was not checked, so a winner may be inaccurate.".into());
    }
    if !report.made_up.is_empty() {
        let what = report.made_up.join(" and ");
        caveats.push(format!("The {what} are made up; a real model's errors may differ."));
    }
    if let Some(shard) = report.run.shard {
        caveats.push(format!("This is only shard {shard} of the sweep."));
    }
    caveats.extend(shortfall(report));
    caveats
}

pub fn shortfall(report: &Report) -> Option<String> {
    let (held, planned) = (report.rows.len(), report.run.cases);
    (!report.run.complete).then(|| format!("The run is incomplete: {held} of {planned} cases."))
}

/// The key of the time that ranks `row`, which says how it was obtained.
pub fn time_key(report: &Report, row: &Row) -> &'static str {
    match (report.device.is_silicon(), row.times.trace_us) {
        (false, _) => "predicted_us",
        (true, Some(_)) => "trace_us",
        (true, None) => "eager_us",
    }
}

/// The time of a case that ran. A refused one may have a prediction, but nothing could take that long.
pub fn time_if_run(report: &Report, row: &Row) -> Option<f64> {
    report.time_us(row).filter(|_| matches!(row.status, Status::Ok | Status::Inaccurate))
}
