//! The tables that a run prints, and that `report` prints again.

pub mod attention;
pub mod cells;
pub mod dit;
pub mod gemm;
pub mod matmul;
pub mod tune;

use super::provenance::{caveats, origin};
use super::{Kind, Report, Status};
use crate::console;

pub fn render(report: &Report) -> String {
    let tables = match report.kind {
        Kind::PrefillMatmul => matmul::render(report),
        Kind::DitBlock => dit::render(report),
        Kind::BatchedGemm => gemm::render(report),
        Kind::Attention => attention::render(report),
        Kind::Tune => tune::render(report),
    };
    format!("{}\n\n{}", tables.trim_end(), footer(report))
}

/// How many cases ended in each way.
pub fn tally(report: &Report) -> String {
    let counts = Status::ALL.iter().filter_map(|&status| {
        let count = report.rows.iter().filter(|row| row.status == status).count();
        (count > 0).then(|| format!("{count} {status}"))
    });
    let noun = if report.rows.len() == 1 { "case" } else { "cases" };
    format!("{} {noun}: {}.", report.rows.len(), counts.collect::<Vec<_>>().join(", "))
}

/// How the cases ended, and where the numbers came from.
pub fn footer(report: &Report) -> String {
    let summary = format!("{} Source: {}.", tally(report), origin(report));
    let notes = report.notes.iter().map(|note| format!("Note: {note}"));
    let lines = (!report.rows.is_empty()).then_some(summary).into_iter().chain(caveats(report));
    lines.chain(notes).map(|line| console::wrapped(&line)).collect::<Vec<_>>().join("\n")
}
