//! The summary of `batched-gemm`, for a terminal or as Markdown.

use std::collections::HashSet;

use super::cells::{self, fixed};
use crate::console;
use crate::report::{Report, Row, Status};

pub fn render(report: &Report) -> String {
    let (header, lines) = summary(report);
    let table = console::table(&header, lines);
    [vec![format!("Batched GEMM ({})", basis(report)), table], remarks(report)].concat().join("\n")
}

/// Its cells are numbers and fixed names, so none needs escaping.
pub fn markdown(report: &Report) -> String {
    let (mut header, lines) = summary(report);
    if !report.device.is_silicon() {
        header
            .iter_mut()
            .filter(|name| name.starts_with('T'))
            .for_each(|name| name.insert_str(0, "predicted "));
    }
    let rule = vec!["---".to_string(); header.len()];
    let table: Vec<String> = [header, rule]
        .into_iter()
        .chain(lines)
        .map(|cells| format!("| {} |", cells.join(" | ")))
        .collect();
    [vec![table.join("\n")], remarks(report), vec![super::footer(report)]].concat().join("\n\n")
}

fn basis(report: &Report) -> &'static str {
    if report.device.is_silicon() { "measured" } else { "times and rates are predicted" }
}

fn summary(report: &Report) -> (Vec<String>, Vec<Vec<String>>) {
    let time = cells::time_header(report);
    let header = [
        "layout", "b", "m", "n", "k", "w", "fid", "acc", "method", time, "TFLOPS", "TB/s", "err",
        "status",
    ];
    let winners: HashSet<&str> = report.winners().into_iter().map(|row| row.id.as_str()).collect();
    let line = |row: &Row| {
        let (tflops, tbs) = match (report.device.is_silicon(), row.times.trace_us) {
            (true, Some(_)) => ("tflops_trace", "tbs_trace"),
            (true, None) => ("tflops_eager", "tbs_eager"),
            (false, _) => ("predicted_tflops", "predicted_tbs"),
        };
        let mut line: Vec<String> =
            ["layout", "b", "m", "n", "k", "dtype", "fidelity"].map(|key| row.text(key)).into();
        line.extend([
            cells::accumulation(row),
            row.text("method"),
            cells::time(report, row),
            fixed(row.number(tflops), 1),
            fixed(row.number(tbs), 3),
            fixed(row.number("err"), 4),
            if winners.contains(row.id.as_str()) {
                "fastest".into()
            } else {
                row.status.to_string()
            },
        ]);
        line
    };
    (header.map(String::from).into(), report.rows.iter().map(line).collect())
}

fn remarks(report: &Report) -> Vec<String> {
    let skipped = report.rows.iter().filter(|row| row.status == Status::Illegal);
    let reason = |row: &Row| {
        console::wrapped(&format!(
            "Skipped {}: {}",
            row.id,
            row.error.as_deref().unwrap_or_default()
        ))
    };
    skipped.map(reason).chain(cells::ties(report)).collect()
}
