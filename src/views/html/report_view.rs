//! What the page's script is told about one report.

use serde::Serialize;
use serde_json::{Value, json};

use super::case_view::CaseView;
use crate::hardware::{Card, Fidelity};
use crate::metrics::Accuracy;
use crate::record::{Kind, Report, Results, Row, command};
use crate::views::{pcc_error, tables};

/// The rated speed of a p150a's GDDR6.
const DRAM_PEAK_GBS: f64 = 512.0;
/// A program's traps are all beside its source, so the top lists only this many.
const LISTED_WARNINGS: usize = 5;

/// Reports share a series if one command made them from the same subject, on the same backend.
pub(super) fn series(report: &Report) -> String {
    let is_plan = command::is_plan(&report.run.command);
    let model = report.rows.first().filter(|_| report.kind == Kind::Model).map(|row| &row.shape);
    json!([report.kind, is_plan, report.origin(), report.subject(), model]).to_string()
}

#[derive(Serialize)]
pub(super) struct ReportView<'a> {
    #[serde(flatten)]
    about: Value,
    cases: Vec<CaseView<'a>>,
}

impl<'a> ReportView<'a> {
    pub fn of(file: &str, report: &'a Report, changes: Option<Value>) -> Self {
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
