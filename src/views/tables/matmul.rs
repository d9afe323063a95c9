//! The tables of `prefill-matmul`: the fastest config at each setting, then each shape's winner.

use super::Detail;
use super::cells::{self, fixed};
use crate::groups::grouped;
use crate::record::{self, MatmulKeys, Status};
use crate::views::console::{table, wrapped};

type Report = record::Report<MatmulKeys>;
type Row = record::Row<MatmulKeys>;

pub fn render(report: &Report, detail: Detail) -> String {
    let warning = |row: &Row| Some(format!("Warning: {}: {}", row.id, row.keys.warning.as_ref()?));
    let remarks = cells::l1_legend(report)
        .into_iter()
        .chain(cells::ties(report))
        .chain(detail.first_few(report.rows.iter().filter_map(warning)));
    cells::sections([best_configs(report), winners(report), cells::paragraph(remarks)])
}

fn best_configs(report: &Report) -> String {
    let has_rates = report.device.is_silicon();
    let mut header = vec!["shape", "w", "fid", "acc", "variant", cells::time_header(report)];
    header.extend(if has_rates { &["TFLOPS", "%peak", "pcc", ""][..] } else { &["pcc", ""] });
    let settings = grouped(&report.rows, |row| {
        let case = &row.keys.case.matmul;
        (&row.shape, cells::matmul_setting(case), cells::config("", case))
    });
    let lines = settings.into_iter().filter_map(|rows| {
        let best = report.fastest(rows.into_iter().filter(|row| row.has_run()))?;
        let mut line = setting_cells(report, best);
        if has_rates {
            let rates = &best.keys.rates;
            line.extend([fixed(rates.tflops_trace, 1), fixed(rates.pct_peak_trace, 1)]);
        }
        let mark = match best.status {
            Status::Inaccurate if has_rates => "!",
            Status::Inaccurate => "inaccurate",
            _ => "",
        };
        line.extend([fixed(best.accuracy.pcc, 5), mark.into()]);
        Some(line)
    });
    let legend = if has_rates { " (! is inaccurate)" } else { "" };
    format!(
        "Fastest config for each shape, dtype, fidelity and accumulation{legend}\n{}",
        table(&header, lines)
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
            None => losers
                .extend(cells::most_accurate(&shape).map(|row| wrapped(&cells::no_winner(row)))),
        }
    }
    let title = if report.rows.iter().any(|row| row.accuracy.is_scored()) {
        "Winner for each shape: the fastest case that passes the accuracy gate"
    } else {
        "Winner for each shape: the fastest legal case; accuracy was not checked"
    };
    [vec![title.into(), table(&header, lines)], losers].concat().join("\n")
}

fn setting_cells(report: &Report, row: &Row) -> Vec<String> {
    let [dtypes, fidelity, accumulation] = cells::matmul_setting(&row.keys.case.matmul);
    let (shape, variant) = (row.shape.replace('/', " "), cells::config_with_l1(&row.keys));
    vec![shape, dtypes, fidelity, accumulation, variant, cells::time(report, row)]
}
