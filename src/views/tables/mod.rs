//! The tables that a run prints, and that `report` prints again. Each kind of report has a file.

pub mod actions;
pub mod advice;
mod attention;
pub mod calibration;
pub mod cells;
mod detail;
mod dit;
mod gemm;
mod matmul;
mod model;
mod network;
mod op;
mod plan;
pub mod program;
mod sweep;
mod tune;

pub use self::detail::Detail;
pub use self::tune::frontiers;
use crate::record::{AnyKeys, Keys, Kind, Report};
use crate::views::console::{table, wrapped};

pub fn render(report: &Report, detail: Detail) -> String {
    format!("{}\n\n{}", body(report, detail).trim_end(), footer(report))
}

/// Returns a report of `batched-gemm` as Markdown.
pub fn markdown(report: &Report) -> String {
    let table = report.clone().converted().map(|report| gemm::markdown(&report));
    format!("{}\n\n{}", table.unwrap_or_else(|_| common_figures(report)), footer(report))
}

/// Returns the tables without the footer.
pub fn body(report: &Report, detail: Detail) -> String {
    let own = report.clone();
    let tables = match report.kind {
        Kind::PrefillMatmul => own.converted().map(|report| matmul::render(&report, detail)),
        Kind::DitBlock => own.converted().map(|report| dit::render(&report, detail)),
        Kind::BatchedGemm => own.converted().map(|report| gemm::render(&report, detail)),
        Kind::Attention => own.converted().map(|report| attention::render(&report, detail)),
        Kind::Model => own.converted().map(|report| model::render(&report, detail)),
        Kind::Op => own.converted().map(|report| op::render(&report, detail)),
        Kind::Advise => own.converted().map(|report| advice::render(&report, detail)),
        Kind::Run => own.converted().map(|report| program::render(&report, detail)),
        Kind::Tune => own.converted().map(|report| tune::render(&report, detail)),
    };
    tables.unwrap_or_else(|_| common_figures(report))
}

/// Lists what every case has, for a report with rows that are not of its kind.
fn common_figures(report: &Report) -> String {
    let reason = report.rows.iter().find_map(|row| match &*row.keys {
        AnyKeys::Unread(keys) => {
            Some(format!("{} cannot be read in full: {}", row.id, keys.reason))
        }
        _ => None,
    });
    let lines = report.rows.iter().map(|row| cells::common(report, row));
    let table = table(&cells::common_header(report), lines);
    format!("{table}\n{}", wrapped(&reason.unwrap_or_default()))
}

/// Says how the cases ended, and where the numbers came from.
pub fn footer<K: Keys>(report: &Report<K>) -> String {
    // A caveat below says that times are predicted.
    let origin = report.origin();
    let summary =
        format!("{} Source: {}.", report.tally(), origin.trim_end_matches(", times predicted"));
    let notes = report.notes.iter().map(|note| format!("Note: {note}"));
    let summary = (!report.rows.is_empty() && report.kind != Kind::Run).then_some(summary);
    cells::paragraph(summary.into_iter().chain(report.caveats()).chain(notes))
}
