//! The summary of `batched-gemm`, for a terminal or as Markdown.

use super::cells::{self, fixed};
use crate::record::{self, GemmKeys, Status};
use crate::views::console::{table, wrapped};
use crate::views::markdown;

type Report = record::Report<GemmKeys>;
type Row = record::Row<GemmKeys>;

pub fn render(report: &Report) -> String {
    let basis =
        if report.device.is_silicon() { "measured" } else { "times and rates are predicted" };
    let table = table(&header(report, "TFLOPS", "TB/s"), lines(report));
    [vec![format!("Batched GEMM ({basis})"), table], remarks(report)].concat().join("\n")
}

pub fn markdown(any: &record::Report) -> String {
    let Ok(report) = &any.clone().converted() else {
        return super::render(any, super::Detail::Full);
    };
    let header = match report.device.is_silicon() {
        true => header(report, "TFLOPS", "TB/s"),
        false => header(report, "predicted TFLOPS", "predicted TB/s"),
    };
    let table = markdown::table(&header, lines(report));
    [vec![table], remarks(report), vec![super::footer(report)]].concat().join("\n\n")
}

fn header(report: &Report, tflops: &'static str, tbs: &'static str) -> [&'static str; 14] {
    let time = cells::time_header(report);
    ["layout", "b", "m", "n", "k", "w", "fid", "acc", "method", time, tflops, tbs, "err", "status"]
}

fn lines(report: &Report) -> impl Iterator<Item = Vec<String>> {
    let winners = report.winner_ids();
    report.rows.iter().map(move |row| {
        let GemmKeys { layout, b, m, n, k, dtype, method, err, compute, rates, .. } = &*row.keys;
        let (tflops, tbs) = match (report.device.is_silicon(), row.times.trace_us) {
            (true, Some(_)) => (rates.tflops_trace, rates.tbs_trace),
            (true, None) => (rates.tflops_eager, rates.tbs_eager),
            (false, _) => (rates.predicted_tflops, rates.predicted_tbs),
        };
        let mut line = vec![layout.to_string()];
        line.extend([b, m, n, k].map(usize::to_string));
        line.extend([
            dtype.to_string(),
            compute.fidelity.to_string(),
            cells::accumulation(*compute),
            method.to_string(),
            cells::time(report, row),
            fixed(tflops, 1),
            fixed(tbs, 3),
            fixed(*err, 4),
            if winners.contains(&*row.id) { "fastest" } else { row.status.name() }.into(),
        ]);
        line
    })
}

fn remarks(report: &Report) -> Vec<String> {
    let skipped = report.rows.iter().filter(|row| row.status == Status::Illegal);
    let reason = |row: &Row| {
        wrapped(&format!("Skipped {}: {}", row.id, row.error.as_deref().unwrap_or_default()))
    };
    skipped.map(reason).chain(cells::ties(report)).collect()
}
