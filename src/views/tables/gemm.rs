//! The tables of `batched-gemm`, for a terminal or as Markdown.

use super::Detail;
use super::cells::{self, fixed, or_dash};
use super::sweep::{self, TitledCells};
use crate::groups::grouped;
use crate::record::{GemmKeys, Report, Row, Status};
use crate::sweep::file::distinct;
use crate::views::markdown;

pub fn render(report: &Report<GemmKeys>, detail: Detail) -> String {
    let basis =
        if report.device.is_silicon() { "measured" } else { "times and rates are predicted" };
    let cases = sweep::table(&format!("Batched GEMM ({basis})"), lines(report, ["TFLOPS", "TB/s"]));
    let answer = [winners(report, detail), cells::paragraph(remarks(report, detail))];
    sweep::with_details(cases, "every case with its rates and error", answer, detail)
}

/// Returns every case, and the remarks.
pub fn markdown(report: &Report<GemmKeys>) -> String {
    let lines = match report.device.is_silicon() {
        true => lines(report, ["TFLOPS", "TB/s"]),
        false => lines(report, ["predicted TFLOPS", "predicted TB/s"]),
    };
    let header = Vec::from_iter(lines.iter().take(1).flatten().map(|&(title, _)| title));
    let lines = lines.into_iter().map(|line| line.into_iter().map(|(_, cell)| cell).collect());
    [vec![markdown::table(&header, lines)], remarks(report, Detail::Full)].concat().join("\n\n")
}

/// Gives each batch size a column, which holds the winner's time and method.
fn winners(report: &Report<GemmKeys>, detail: Detail) -> String {
    let batches = distinct(report.rows.iter().map(|row| row.keys.b));
    let setting = |keys: &GemmKeys| {
        format!("{} {} {}", keys.dtype, keys.compute.fidelity, cells::accumulation(keys.compute))
    };
    let varies = distinct(report.rows.iter().map(|row| setting(&row.keys))).len() > 1;
    let sizes = |keys: &GemmKeys| format!("{} {},{},{}", keys.layout, keys.m, keys.n, keys.k);
    let line = |winners: Vec<&Row<GemmKeys>>| {
        let mut line = vec![("layout m,n,k".to_string(), sizes(&winners[0].keys))];
        line.extend(varies.then(|| ("setting".into(), setting(&winners[0].keys))));
        line.extend(batches.iter().map(|&b| {
            let winner = winners.iter().find(|row| row.keys.b == b);
            let cell =
                winner.map(|row| format!("{} {}", cells::time(report, row), row.keys.method));
            (format!("b={b} {}", cells::time_header(report)), or_dash(cell))
        }));
        line
    };
    let alike = grouped(report.winners(), |row| (sizes(&row.keys), setting(&row.keys)));
    sweep::winners(report, alike.into_iter().map(line).collect(), detail)
}

fn lines(
    report: &Report<GemmKeys>,
    [tflops_title, tbs_title]: [&'static str; 2],
) -> Vec<TitledCells> {
    let winners = report.winner_ids();
    let line = |row: &Row<GemmKeys>| {
        let GemmKeys { layout, b, m, n, k, dtype, method, err, compute, rates, .. } = &*row.keys;
        let (tflops, tbs) = match (report.device.is_silicon(), row.times.trace_us) {
            (true, Some(_)) => (rates.tflops_trace, rates.tbs_trace),
            (true, None) => (rates.tflops_eager, rates.tbs_eager),
            (false, _) => (rates.predicted_tflops, rates.predicted_tbs),
        };
        let mut line = vec![("layout", layout.to_string())];
        line.extend(["b", "m", "n", "k"].into_iter().zip([b, m, n, k].map(usize::to_string)));
        line.extend([
            ("w", dtype.to_string()),
            ("fid", compute.fidelity.to_string()),
            ("acc", cells::accumulation(*compute)),
            ("method", method.to_string()),
            (cells::time_header(report), cells::time(report, row)),
            (tflops_title, fixed(tflops, 1)),
            (tbs_title, fixed(tbs, 3)),
            ("err", fixed(*err, 4)),
            (
                "status",
                if winners.contains(&*row.id) { "fastest" } else { row.status.name() }.into(),
            ),
        ]);
        line
    };
    report.rows.iter().map(line).collect()
}

fn remarks(report: &Report<GemmKeys>, detail: Detail) -> Vec<String> {
    let illegal = report.rows.iter().filter(|row| row.status == Status::Illegal);
    let skipped =
        illegal.filter_map(|row| Some(format!("Skipped {}: {}", row.id, row.error.as_ref()?)));
    [detail.first_few(skipped), sweep::remarks(report, detail)].concat()
}
