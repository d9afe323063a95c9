//! The tables that a run prints, and that `report` prints again.

pub mod attention;
pub mod cells;
pub mod dit;
pub mod gemm;
pub mod matmul;
pub mod tune;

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
    let mut lines = Vec::new();
    if !report.rows.is_empty() {
        lines.push(tally(report));
        lines.push(provenance(report).into());
    }
    if !report.made_up.is_empty() {
        lines.push(format!("The {} are made up.", report.made_up.join(" and ")));
    }
    if !report.run.complete {
        lines.push(format!(
            "The run is unfinished: it has {} of {} cases.",
            report.rows.len(),
            report.run.cases
        ));
    }
    if let Some(shard) = report.run.shard {
        lines
            .push(format!("This is shard {shard} of a sweep of {} cases.", report.run.sweep_cases));
    }
    lines.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    lines.iter().map(|line| console::wrapped(line)).collect::<Vec<_>>().join("\n")
}

fn provenance(report: &Report) -> &'static str {
    use crate::hardware::DeviceKind::{Mock, Silicon, Simulator};
    match report.device.kind {
        Some(Silicon) => "Accuracy and times are measured on silicon.",
        Some(Simulator) => "Accuracy is from the simulator. Times are predicted, not measured.",
        Some(Mock) => {
            "The mock device computes nothing, so accuracy is unknown. Times are predicted, not measured."
        }
        None => "Accuracy is from the emulator. Times are predicted, not measured.",
    }
}
