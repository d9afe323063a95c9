//! Cells that several tables share.

use crate::report::{Report, Row};

/// A figure to some decimal places, or `-` where there is none.
pub fn fixed(value: Option<f64>, places: usize) -> String {
    value.map_or_else(|| "-".into(), |value| format!("{value:.places$}"))
}

/// The name of the time that ranks this report's cases, which says whether it was measured.
pub fn time_header(report: &Report) -> &'static str {
    if report.device.is_silicon() { "trace_us" } else { "predicted_us" }
}

/// That time, marked `e` if the trace failed and it is the eager one.
pub fn time(report: &Report, row: &Row) -> String {
    let is_eager =
        report.device.is_silicon() && row.times.trace_us.is_none() && row.times.eager_us.is_some();
    format!("{}{}", fixed(report.time_us(row), 1), if is_eager { "e" } else { "" })
}

/// How the row accumulates: `fp32` or `bf16`, and `+l1` with the packer's help.
pub fn accumulation(row: &Row) -> String {
    let is_on = |key| row.text(key) == "true";
    format!(
        "{}{}",
        if is_on("fp32_acc") { "fp32" } else { "bf16" },
        if is_on("packer_l1_acc") { "+l1" } else { "" }
    )
}

/// The weights' dtype, and after it the activations' if that is not bf16.
pub fn dtypes(row: &Row) -> String {
    match row.text("a_dtype").as_str() {
        "bf16" | "-" => row.text("w_dtype"),
        activations => format!("{}/{activations}", row.text("w_dtype")),
    }
}

/// A line for each row that ties with its shape's winner.
pub fn ties(report: &Report) -> Vec<String> {
    let tie = |winner: &Row| {
        let others =
            winner.detail.get("tied_with")?.as_array()?.iter().filter_map(|id| id.as_str());
        let short = |id: &str| {
            id.strip_prefix(&winner.shape).unwrap_or(id).trim_start_matches('/').to_string()
        };
        let others: Vec<String> = others.map(short).collect();
        Some(crate::console::wrapped(&format!(
            "Tie: {} is no faster than {}",
            winner.id,
            others.join(" or ")
        )))
    };
    report.winners().into_iter().filter_map(tie).collect()
}
