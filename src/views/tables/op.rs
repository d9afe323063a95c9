//! The tables of `op`: each shape's cases, and its winner.

use super::cells::{self, fixed, or_dash};
use crate::record::{self, Keys, OpKeys};
use crate::views::console;

type Report = record::Report<OpKeys>;
type Row = record::Row<OpKeys>;

pub fn render(report: &Report) -> String {
    let shapes = report.shapes();
    let without_winner = shapes.iter().filter(|rows| report.winner(rows).is_none());
    let caution =
        |row: &Row| Some(format!("{} and any like it is {}.", row.id, row.keys.caution()?));
    let remarks =
        (without_winner.filter_map(|rows| cells::most_accurate(rows)).map(cells::no_winner))
            .chain(report.rows.iter().find_map(caution))
            .chain(cells::ties(report));
    let gate = if report.rows.iter().any(|row| row.accuracy.is_scored()) {
        "case that passes the accuracy gate"
    } else {
        "legal case"
    };
    let of_shape = |rows: &Vec<&Row>| {
        let winner =
            report.winner(rows).map(|row| format!("Winner, the fastest {gate}: {}", row.id));
        let parts = [rows[0].shape.clone(), table(report, rows), cells::paragraph(winner)];
        parts.join("\n").trim_end().to_string()
    };
    cells::sections(shapes.iter().map(of_shape).chain([cells::paragraph(remarks)]))
}

fn table(report: &Report, rows: &[&Row]) -> String {
    let time = cells::time_header(report);
    let header = ["dtype", "memory", "fid", "acc", "approx", time, "pcc", "rel_l2", "status"];
    let lines = rows.iter().map(|row| {
        let keys = &row.keys;
        vec![
            keys.dtype.to_string(),
            keys.placement.to_string(),
            or_dash(keys.fidelity),
            or_dash(keys.precision().map(|(_, compute)| cells::accumulation(compute))),
            or_dash(keys.math_approx_mode.map(|on| if on { "yes" } else { "no" })),
            cells::time(report, row),
            fixed(row.accuracy.pcc, 6),
            fixed(row.accuracy.rel_l2, 5),
            row.status.to_string(),
        ]
    });
    console::table(&header, lines)
}
