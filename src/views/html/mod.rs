//! One self-contained page for any number of reports. The script draws it from embedded JSON.

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::compare::{Comparison, Rule};
use super::console::as_text;
use super::export::ttnn;
use super::{pcc_error, tables, xml};
use crate::hardware::{Card, DType, Fidelity, Matmul, Placement};
use crate::metrics::Accuracy;
use crate::record::{AnyKeys, Keys, Kind, Report, Results, Row, Status, TimedOperation};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("dom.js"),
    include_str!("plot.js"),
    include_str!("charts.js"),
    include_str!("model.js"),
    include_str!("actions.js"),
    include_str!("advice.js"),
    include_str!("tables.js"),
    include_str!("source.js"),
    include_str!("changes.js"),
    include_str!("page.js"),
);
/// This is the rated speed of a p150a's GDDR6.
const DRAM_PEAK_GBS: f64 = 512.0;
/// The page lists this many cases for each kind of change.
const LISTED_CHANGES: usize = 100;

/// A program's traps are all beside its source, so the top lists only this many.
const LISTED_WARNINGS: usize = 5;

/// Takes each report with its file's name. The page opens on the newest.
pub fn page<'a>(reports: &'a [(String, Report)]) -> Result<String> {
    let mut reports: Vec<_> = reports.iter().collect();
    reports.sort_by_key(|(_, report)| &report.run.started);
    let view = |(place, (file, report)): (usize, &&'a (String, Report))| {
        ReportView::of(file, report, changes(&reports[..place], report))
    };
    let views: Vec<_> = reports.iter().enumerate().map(view).collect();
    // Inside a script element, `<` could start `</script>` or a comment.
    let data = as_text(serde_json::to_string(&views)?).replace('<', "\\u003c");
    let plain = reports.last().map(|(_, report)| tables::render(report, tables::Detail::Full));
    let plain =
        as_text(plain.unwrap_or_default()).lines().map(xml::escape).collect::<Vec<_>>().join("\n");

    // The slots are filled in one pass, so that a name such as `{{data}}` is left alone.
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

/// Reports share a series if one command made them from the same subject, on the same backend.
fn series(report: &Report) -> String {
    let is_plan = report.run.command.first().is_some_and(|name| name.ends_with("plan"));
    let model = report.rows.first().filter(|_| report.kind == Kind::Model).map(|row| &row.shape);
    json!([report.kind, is_plan, report.origin(), report.subject(), model]).to_string()
}

/// Compares a report with the latest earlier one of its series that has some of its cases.
fn changes(earlier: &[&(String, Report)], new: &Report) -> Option<Value> {
    let rule = Rule::in_percent(Rule::TIME_PERCENT, Rule::ERROR_PERCENT, false);
    earlier.iter().rev().filter(|(_, old)| series(old) == series(new)).find_map(|(file, old)| {
        let mut changes = Comparison::of(old, new, rule).ok()?.data(LISTED_CHANGES);
        changes["since"] = json!(file);
        Some(changes)
    })
}

#[derive(Serialize)]
struct ReportView<'a> {
    #[serde(flatten)]
    about: Value,
    cases: Vec<CaseView<'a>>,
}

impl<'a> ReportView<'a> {
    fn of(file: &str, report: &'a Report, changes: Option<Value>) -> Self {
        // The Python scripts' reports have only PCC.
        let has_rel_l2 = report.rows.iter().any(|row| row.accuracy.rel_l2.is_some());
        let clock = report.flag("aiclk_mhz").filter(|&mhz: &f64| mhz > 0.0);
        let clock = clock.unwrap_or_else(|| Card::default().clock_mhz);
        let peak =
            |&fidelity: &Fidelity| (fidelity, fidelity.peak_tflops(report.device.grid, clock));
        let facts = [
            Some(report.judged_origin()),
            Some(format!(
                "{} {}",
                report.rows.len(),
                if report.kind == Kind::Run { "rows" } else { "cases" }
            )),
            report.run.started.get(..19).map(|time| time.replace('T', " ")),
            report.device.ttnn_version.as_ref().map(|version| format!("ttnn {version}")),
            report.device.board_id.as_ref().map(|board| format!("board {board}")),
        ];
        let mut about = json!({
            "file": file,
            "kind": report.kind,
            "subject": report.subject(),
            "is_scored": report.rows.iter().any(|row| row.accuracy.is_scored()),
            "started": report.run.started,
            "source": report.device.label(),
            "basis": report.judged_basis(),
            "series": series(report),
            "changes": changes,
            "caveats": ([report.caveats(), report.notes.clone()].concat()),
            "facts": facts.iter().flatten().collect::<Vec<_>>(),
            "error_name": if has_rel_l2 { "rel_l2" } else { "error from pcc" },
            "dram_gbs": DRAM_PEAK_GBS,
            "peaks": Fidelity::ALL.iter().map(peak).collect::<Vec<_>>(),
        });
        if report.kind == Kind::Advise {
            let operations =
                report.clone().converted().map(|own| tables::advice::before_and_after(&own));
            about["advice"] = json!({
                "text": tables::body(report, tables::Detail::Full),
                "operations": operations.unwrap_or_default(),
                "is_profiled": report.is_profiled(),
            });
        }
        if let Results::Run(results) = &*report.results
            && let Ok(lines) = report.clone().converted()
        {
            let verdicts = tables::program::verdicts(&lines, results);
            about["program"] = json!({
                "verdicts": ([verdicts, tables::program::warnings(&lines, results, LISTED_WARNINGS)].concat()),
                "is_sound": results.exact && results.first_difference.is_none(),
                "rows": lines.rows,
                "moments": results.error_along_calls,
            });
        }
        if let Results::Model(results) = &*report.results {
            about["model"] = json!({
                "reference": results.reference,
                "left_out": results.left_out,
                "actions": results.actions,
                "action_scope": results.actions.as_ref().map(tables::actions::scope),
            });
        }
        let error = |accuracy: &Accuracy| {
            if has_rel_l2 { accuracy.rel_l2 } else { accuracy.pcc.map(pcc_error) }
        };
        let winners = report.winner_ids();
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
    #[serde(flatten)]
    matmul: Option<Value>,
    #[serde(flatten)]
    model: Option<Value>,
    time: Option<f64>,
    is_eager: bool,
    is_extrapolated: bool,
    tflops: Option<f64>,
    intensity: Option<f64>,
    error: Option<f64>,
    pcc: Option<f64>,
    gain: Option<f64>,
    #[serde(flatten)]
    losses: IndexMap<String, f64>,
    taps: Vec<(String, f64)>,
    /// The page offers these two for copying.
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
        let operation = row.keys.operation(report.device.grid);
        let (time, precision) =
            (row.keys.profiled_us().or(report.time_if_run(row)), row.keys.precision());
        let matmul = match &operation {
            Some(TimedOperation::Matmul(case, _)) => Some(case),
            _ => None,
        };
        let operation = operation.as_ref().filter(|operation| operation.flop() > 0.0);
        let to_copy = row.keys.suggestion().map(|suggestion| &suggestion.case).or(matmul);
        let tap = |(name, accuracy): (String, Accuracy)| Some((name, error(&accuracy)?));
        Self {
            id: &row.id,
            shape: &row.shape,
            status: row.status,
            remark: remark(row),
            winner,
            baseline: row.keys.is_baseline(),
            dtype: precision.map(|(dtype, _)| dtype),
            fidelity: precision.map(|(_, compute)| compute.fidelity),
            accumulation: precision
                .map(|(_, compute)| if compute.fp32_acc { "fp32" } else { "bf16" }),
            matmul: matmul.map(matmul_columns),
            model: match &*row.keys {
                AnyKeys::Model(keys) => Some(json!({
                    "variant": keys.variant,
                    "operations": keys.predicted_us_by_operation,
                    "parts": keys.predicted_us_by_part,
                    "action_groups": keys.action_groups,
                })),
                _ => None,
            },
            time,
            is_eager: report.judged_basis() == "measured" && report.time_key(row) == "eager_us",
            is_extrapolated: !report.is_measured() && row.keys.is_extrapolated(),
            tflops: operation.zip(time).map(|(operation, us)| operation.flop() / us / 1e6),
            intensity: operation.map(|operation| operation.flop() / operation.bytes()),
            error: error(&row.accuracy),
            pcc: row.accuracy.pcc,
            gain: row.accuracy.gain,
            losses: row.keys.losses().into_iter().collect(),
            taps: row.keys.taps().into_iter().filter_map(tap).collect(),
            config: to_copy.map_or_else(|| row.keys.settings(), |case| json!(case)),
            python: to_copy.map(ttnn::snippet),
        }
    }
}

/// The placement names only the tensors that are not interleaved in DRAM.
fn matmul_columns(case: &Matmul) -> Value {
    let roles = ["a", "w", "out"].into_iter().zip(case.memory.all());
    let moved: Vec<_> = (roles.filter(|&(_, placement)| placement != Placement::Dram))
        .map(|(role, placement)| format!("{role}: {placement}"))
        .collect();
    json!({
        "placement": if moved.is_empty() { Placement::Dram.to_string() } else { moved.join(", ") },
        "out_dtype": case.out_dtype,
        "fused_activation": case.fused_activation,
    })
}

/// Lists whatever should make a reader doubt the row.
fn remark(row: &Row) -> Option<String> {
    let ties = row.on_card.tied_with.len();
    let remarks = [
        row.error.clone(),
        row.keys.caution(),
        (ties > 0).then(|| format!("tied in time with {ties} more")),
        row.keys.is_baseline().then(|| "for comparison only".into()),
    ];
    remarks.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
}
