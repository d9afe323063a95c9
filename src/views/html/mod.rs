//! One self-contained page for any number of reports. The script draws it from embedded JSON.

mod case_view;
mod report_view;

use anyhow::Result;
use serde_json::{Value, json};

use self::report_view::{ReportView, series};
use super::compare::{Comparison, Rule};
use super::console::as_text;
use super::template::filled;
use super::{tables, xml};
use crate::record::Report;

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
/// The page lists this many cases for each kind of change.
const LISTED_CHANGES: usize = 100;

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
    let slots =
        [("{{style}}", STYLE), ("{{plain}}", &plain), ("{{data}}", &data), ("{{script}}", SCRIPT)];
    Ok(filled(TEMPLATE, &slots))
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
