//! A report in the formats of other tools. Each says whether its times are measured or predicted.

mod benchmark;
mod junit;
mod summary;
pub mod ttnn;

use anyhow::{Result, ensure};
use serde_json::json;

use super::console::as_text;
use crate::named_enum;
use crate::record::{Kind, Report, Row, fields, profiler, spreadsheet};

named_enum! {
    pub enum Format as "format" {
        Csv = "csv",
        Markdown = "markdown" | "md",
        Junit = "junit",
        GithubBenchmark = "github-benchmark",
        TtPerfReport = "tt-perf-report",
        Ttnn = "ttnn",
    }
}

/// Returns the file's text, without a final newline.
pub fn export(
    report: &Report,
    format: Format,
    winners_only: bool,
    variant: Option<&str>,
) -> Result<String> {
    ensure!(!winners_only || report.kind != Kind::Run, "a program's run has no winners");
    ensure!(variant.is_none() || format == Format::Ttnn, "--variant is for --format ttnn");
    let rows: Vec<&Row> =
        if winners_only { report.winners() } else { report.rows.iter().collect() };
    let mut text = match format {
        Format::Csv => csv(report, &rows)?,
        Format::Markdown => summary::render(report, winners_only),
        Format::Junit => junit::render(report, &rows),
        Format::GithubBenchmark => benchmark::render(report, &rows)?,
        Format::TtPerfReport => profiler::write(report, &rows)?,
        Format::Ttnn => ttnn::render(report, variant)?,
    };
    text.truncate(text.trim_end_matches('\n').len());
    Ok(as_text(text))
}

/// Writes a line for each case and a column for each key.
fn csv(report: &Report, rows: &[&Row]) -> Result<String> {
    let winners = report.winner_ids();
    let lines = rows.iter().map(|row| {
        let mut line = fields(row);
        line.extend(fields(json!({
            "winner": winners.contains(&*row.id),
            "source": report.device.label(),
            "time_basis": report.time_basis(),
            "made_up": report.made_up.join(" "),
        })));
        // Each action group gets columns of its own, which a trajectory does not fit.
        line.shift_remove("action_groups");
        for group in row.keys.action_groups() {
            let mut figures = fields(group);
            figures.retain(|key, _| key != "name" && key != "trajectory");
            line.insert(format!("action_groups.{}", group.name), figures.into());
        }
        line.into()
    });
    spreadsheet::write(&["id", "status", "winner", "source", "time_basis", "made_up"], lines)
}
