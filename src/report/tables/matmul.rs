//! The tables of `prefill-matmul`: the fastest config at each setting, then each shape's winner.

use super::cells::{self, fixed};
use crate::console;
use crate::report::{Report, Row, Status};

pub fn render(report: &Report) -> String {
    let mut sections = vec![best_configs(report), winners(report)];
    let warned =
        report.rows.iter().filter_map(|row| Some((row, row.detail.get("warning")?.as_str()?)));
    let warnings =
        warned.map(|(row, warning)| console::wrapped(&format!("Warning: {}: {warning}", row.id)));
    let remarks: Vec<String> = cells::ties(report).into_iter().chain(warnings).collect();
    sections.extend((!remarks.is_empty()).then(|| remarks.join("\n")));
    sections.join("\n\n")
}

fn best_configs(report: &Report) -> String {
    let rates: &[&str] = if report.device.is_silicon() { &["TFLOPS", "%peak"] } else { &[] };
    let header =
        [&["shape", "w", "fid", "acc", "variant", cells::time_header(report)], rates, &["pcc", ""]]
            .concat();
    let settings = report.grouped_by(|row| {
        (&row.shape, cells::dtypes(row), row.text("fidelity"), cells::accumulation(row))
    });
    let lines = settings.iter().filter_map(|rows| {
        let ran = rows
            .iter()
            .copied()
            .filter(|row| matches!(row.status, Status::Ok | Status::Inaccurate));
        let best = report.fastest(ran)?;
        let mut line = setting_cells(report, best);
        if !rates.is_empty() {
            line.extend([
                fixed(best.number("tflops_trace"), 1),
                fixed(best.number("pct_peak_trace"), 1),
            ]);
        }
        let mark = match best.status {
            Status::Inaccurate if rates.is_empty() => "inaccurate",
            Status::Inaccurate => "!",
            _ => "",
        };
        line.extend([fixed(best.accuracy.pcc, 5), mark.into()]);
        Some(line)
    });
    let legend = if rates.is_empty() { "" } else { " (! is inaccurate)" };
    format!(
        "Fastest config for each shape, dtype, fidelity and accumulation{legend}\n{}",
        console::table(&header, lines)
    )
}

fn winners(report: &Report) -> String {
    let header =
        ["shape", "w", "fid", "acc", "variant", cells::time_header(report), "pcc", "rel_l2"];
    let (mut lines, mut losers) = (Vec::new(), Vec::new());
    for shape in report.shapes() {
        match report.winner(&shape) {
            Some(winner) => {
                let scores = [fixed(winner.accuracy.pcc, 5), fixed(winner.accuracy.rel_l2, 4)];
                lines.push([setting_cells(report, winner), scores.into()].concat());
            }
            None => losers.extend(no_winner(&shape)),
        }
    }
    let title = if report.rows.iter().any(|row| row.accuracy.is_scored()) {
        "Winner for each shape: the fastest case that passes the accuracy gate"
    } else {
        "Winner for each shape: the fastest legal case; accuracy was not checked"
    };
    [vec![title.into(), console::table(&header, lines)], losers].concat().join("\n")
}

/// Says how the most accurate of a shape's cases failed.
fn no_winner(shape: &[&Row]) -> Option<String> {
    let error = |row: &Row| row.accuracy.rel_l2.unwrap_or(f64::INFINITY);
    let closest = shape.iter().min_by(|a, b| error(a).total_cmp(&error(b)))?;
    let reason = closest.error.as_deref().unwrap_or("it has no time");
    Some(console::wrapped(&format!(
        "No winner: the closest case, {}, is {}: {reason}",
        closest.id, closest.status
    )))
}

fn setting_cells(report: &Report, row: &Row) -> Vec<String> {
    vec![
        row.shape.replace('/', " "),
        cells::dtypes(row),
        row.text("fidelity"),
        cells::accumulation(row),
        row.text("variant"),
        cells::time(report, row),
    ]
}
