//! The `customSmallerIsBetter` list of github-action-benchmark.

use anyhow::Result;
use serde_json::json;

use crate::record::{Keys, Report, Row};
use crate::views::pcc_error;

/// The action matches series by name, so the name holds the kind of time: a prediction can never
/// continue a measured series. Its alerts are ratios, which suit errors and not PCC.
pub fn render(report: &Report, rows: &[&Row]) -> Result<String> {
    let mut entries = Vec::new();
    let origin = report.origin();
    let time_unit = if report.is_measured() { "us" } else { "us (predicted)" };
    for row in rows {
        let entry = |key: &str, unit: &str, value: f64| json!({ "name": format!("{} {key}", row.id), "unit": unit, "value": value, "extra": origin });
        entries.extend(row.keys.profiled_us().map(|us| entry("profiled_us", "us", us)));
        if let Some(us) = report.time_if_run(row) {
            let mut time = entry(report.time_key(row), time_unit, us);
            if let Some(samples) = row.times.measured_samples() {
                time["range"] = format!("± {:.2}", samples.spread_us / 2.0).into();
            }
            entries.push(time);
        }
        entries.extend(match (row.accuracy.rel_l2, row.accuracy.pcc) {
            (Some(error), _) => Some(entry("rel_l2", "relative error", error)),
            (None, pcc) => pcc.map(|pcc| entry("pcc_error", "relative error", pcc_error(pcc))),
        });
        entries.extend(row.keys.losses().iter().map(|(name, loss)| entry(name, name, *loss)));
    }
    Ok(serde_json::to_string_pretty(&entries)?)
}
