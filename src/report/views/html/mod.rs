//! One self-contained page for any number of reports. The script draws it from embedded JSON.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::row_parts::{Operation, pcc_error, precision, taps};
use super::xml;
use crate::hardware::{Card, DType, Fidelity};
use crate::metrics::Accuracy;
use crate::report::provenance::{caveats, origin, time_basis, time_if_run, time_key};
use crate::report::{Report, Row, Status, tables, ttnn_module};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("dom.js"),
    include_str!("plot.js"),
    include_str!("charts.js"),
    include_str!("tables.js"),
    include_str!("page.js"),
);
/// A p150a's GDDR6 at its rated speed.
const DRAM_PEAK_GBS: f64 = 512.0;

/// Takes each report with its file's name. The page opens on the newest.
pub fn page(reports: &[(String, Report)]) -> Result<String> {
    let mut reports: Vec<_> = reports.iter().collect();
    reports.sort_by_key(|(_, report)| &report.run.started);
    let views: Vec<_> = reports.iter().map(|(file, report)| ReportView::of(file, report)).collect();
    // Inside a script element, `<` could start `</script>` or a comment.
    let data = serde_json::to_string(&views)?.replace('<', "\\u003c");
    let plain = reports.last().map(|(_, report)| tables::render(report)).unwrap_or_default();
    let plain = plain.lines().map(xml::escape).collect::<Vec<_>>().join("\n");

    // In one pass over the template, so that a name such as `{{data}}` is left alone.
    let mut page = String::new();
    let mut rest = TEMPLATE;
    for (slot, text) in
        [("{{style}}", STYLE), ("{{plain}}", &plain), ("{{data}}", &data), ("{{script}}", SCRIPT)]
    {
        let (before, after) = rest.split_once(slot).unwrap_or((rest, ""));
        page.extend([before, text]);
        rest = after;
    }
    Ok(page + rest)
}

#[derive(Serialize)]
struct ReportView<'a> {
    #[serde(flatten)]
    about: Value,
    cases: Vec<CaseView<'a>>,
}

impl<'a> ReportView<'a> {
    fn of(file: &str, report: &'a Report) -> Self {
        // The Python scripts' reports have only PCC.
        let has_rel_l2 = report.rows.iter().any(|row| row.accuracy.rel_l2.is_some());
        let clock = report.args.get("aiclk_mhz").and_then(Value::as_f64).filter(|&mhz| mhz > 0.0);
        let clock = clock.unwrap_or_else(|| Card::default().clock_mhz);
        let peak =
            |&fidelity: &Fidelity| (fidelity, fidelity.peak_tflops(report.device.grid, clock));
        let facts = [
            Some(origin(report)),
            Some(format!("{} cases", report.rows.len())),
            report.run.started.get(..19).map(|time| time.replace('T', " ")),
            report.device.ttnn_version.as_ref().map(|version| format!("ttnn {version}")),
            report.device.board_id.as_ref().map(|board| format!("board {board}")),
        ];
        let about = json!({
            "file": file,
            "kind": report.kind,
            "started": report.run.started,
            "source": report.device.label(),
            "basis": time_basis(report),
            // Only reports that `compare` would accept together share a trend.
            "series": format!("{} {}", report.kind, origin(report)),
            "made_up": report.made_up,
            "caveats": ([caveats(report), report.notes.clone()].concat()),
            "facts": facts.iter().flatten().collect::<Vec<_>>(),
            "error_name": if has_rel_l2 { "rel_l2" } else { "error from pcc" },
            "dram_gbs": DRAM_PEAK_GBS,
            "peaks": Fidelity::ALL.iter().map(peak).collect::<Vec<_>>(),
        });
        let error = |accuracy: &Accuracy| {
            if has_rel_l2 { accuracy.rel_l2 } else { accuracy.pcc.map(pcc_error) }
        };
        let winners: HashSet<&str> = report.winners().iter().map(|row| &*row.id).collect();
        let case = |row: &'a Row| CaseView::of(report, row, winners.contains(&*row.id), error);
        Self { about, cases: report.rows.iter().map(case).collect() }
    }
}

#[derive(Serialize)]
struct CaseView<'a> {
    id: &'a str,
    shape: &'a str,
    status: Status,
    remark: Option<String>,
    winner: bool,
    baseline: bool,
    dtype: Option<DType>,
    fidelity: Option<Fidelity>,
    accumulation: Option<&'static str>,
    time: Option<f64>,
    is_eager: bool,
    tflops: Option<f64>,
    intensity: Option<f64>,
    error: Option<f64>,
    pcc: Option<f64>,
    gain: Option<f64>,
    taps: Vec<(String, f64)>,
    /// What there is to copy.
    config: Value,
    python: Option<String>,
}

impl<'a> CaseView<'a> {
    fn of(
        report: &Report,
        row: &'a Row,
        winner: bool,
        error: impl Fn(&Accuracy) -> Option<f64>,
    ) -> Self {
        let operation = Operation::of(report, row);
        let (time, precision) = (time_if_run(report, row), precision(row));
        let (config, python) = match &operation {
            Some(Operation::Matmul(case, _)) => (json!(case), Some(ttnn_module::snippet(case))),
            _ => (settings(row), None),
        };
        let tap = |(name, accuracy): (String, Accuracy)| Some((name, error(&accuracy)?));
        Self {
            id: &row.id,
            shape: &row.shape,
            status: row.status,
            remark: remark(row),
            winner,
            baseline: row.is_baseline(),
            dtype: precision.map(|(dtype, _)| dtype),
            fidelity: precision.map(|(_, compute)| compute.fidelity),
            accumulation: precision
                .map(|(_, compute)| if compute.fp32_acc { "fp32" } else { "bf16" }),
            time,
            is_eager: time_key(report, row) == "eager_us",
            tflops: operation.as_ref().zip(time).map(|(operation, us)| operation.flop() / us / 1e6),
            intensity: operation.as_ref().map(|operation| operation.flop() / operation.bytes()),
            error: error(&row.accuracy),
            pcc: row.accuracy.pcc,
            gain: row.accuracy.gain,
            taps: taps(row).into_iter().filter_map(tap).collect(),
            config,
            python,
        }
    }
}

/// A DiT's variant, or the keys that set an attention case apart.
fn settings(row: &Row) -> Value {
    const KEYS: [&str; 9] = [
        "heads", "seq", "kv_seq", "head_dim", "kv_dtype", "fidelity", "fp32_acc", "q_chunk",
        "k_chunk",
    ];
    let present = KEYS.iter().filter_map(|&key| Some((key, row.detail.get(key)?.clone())));
    row.detail.get("variant").cloned().unwrap_or_else(|| present.collect())
}

/// Whatever should give a reader pause about the row.
fn remark(row: &Row) -> Option<String> {
    let said =
        |label: &str, key: &str| Some(format!("{label}: {}", row.detail.get(key)?.as_str()?));
    let tied = row.detail.get("tied_with").and_then(Value::as_array);
    let remarks = [
        row.error.clone(),
        said("warning", "warning"),
        said("not verified", "unverified"),
        tied.map(|others| format!("tied in time with {} more", others.len())),
        row.is_baseline().then(|| "computed on the host, for comparison".into()),
    ];
    remarks.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
}
