//! A report in the formats of other tools. Each says whether its times are measured or predicted.

mod benchmark;
mod junit;
mod perf_report;
mod spreadsheet;
mod summary;

use anyhow::Result;

use crate::named_enum;
use crate::report::{Report, Row, ttnn_module};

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

/// The file's text, without a final newline.
pub fn export(report: &Report, format: Format, winners_only: bool) -> Result<String> {
    let rows: Vec<&Row> =
        if winners_only { report.winners() } else { report.rows.iter().collect() };
    let mut text = match format {
        Format::Csv => spreadsheet::render(report, &rows)?,
        Format::Markdown => summary::render(report, winners_only),
        Format::Junit => junit::render(report, &rows),
        Format::GithubBenchmark => benchmark::render(report, &rows)?,
        Format::TtPerfReport => perf_report::render(report, &rows)?,
        Format::Ttnn => ttnn_module::render(report)?,
    };
    text.truncate(text.trim_end_matches('\n').len());
    Ok(text)
}
