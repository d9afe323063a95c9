//! The tables of `op`: each shape's cases, then the winners.

use super::Detail;
use super::cells::{self, fixed, or_dash};
use super::sweep::{self, TitledCells};
use crate::record::{Keys, OpKeys, Report, Row};

pub fn render(report: &Report<OpKeys>, detail: Detail) -> String {
    let line = |row: &Row<OpKeys>| -> TitledCells {
        vec![
            ("dtype", row.keys.dtype.to_string()),
            ("memory", row.keys.placement.to_string()),
            ("fid", or_dash(row.keys.fidelity)),
            ("acc", or_dash(row.keys.precision().map(|(_, compute)| cells::accumulation(compute)))),
            ("approx", or_dash(row.keys.math_approx_mode.map(cells::yes_or_no))),
            (cells::time_header(report), cells::time(report, row)),
            ("pcc", fixed(row.accuracy.pcc, 6)),
            ("rel_l2", fixed(row.accuracy.rel_l2, 5)),
        ]
    };
    let case = |row: &&Row<_>| [line(row), vec![("status", row.status.to_string())]].concat();
    let winner = |row: &Row<_>| [vec![("shape", row.shape.clone())], line(row)].concat();
    let of_shape =
        |rows: &Vec<&Row<_>>| sweep::table(&rows[0].shape, rows.iter().map(case).collect());
    let winners =
        sweep::winners(report, report.winners().into_iter().map(winner).collect(), detail);
    let answer = [winners, cells::paragraph(sweep::remarks(report, detail))];
    sweep::with_details(
        cells::sections(report.shapes().iter().map(of_shape)),
        "every case",
        answer,
        detail,
    )
}
