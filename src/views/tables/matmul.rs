//! The tables of `prefill-matmul`: the fastest config at each setting, then each shape's winner.

use super::Detail;
use super::cells::{self, fixed};
use super::sweep::{self, TitledCells};
use crate::groups::grouped;
use crate::record::{MatmulKeys, Report, Row, Status};

pub fn render(report: &Report<MatmulKeys>, detail: Detail) -> String {
    let winner = |row: &Row<MatmulKeys>| {
        let scores =
            [("pcc", fixed(row.accuracy.pcc, 5)), ("rel_l2", fixed(row.accuracy.rel_l2, 4))];
        [setting(report, row), scores.into()].concat()
    };
    let winners =
        sweep::winners(report, report.winners().into_iter().map(winner).collect(), detail);
    let legend =
        "L1 gives the end of a core's circular buffers, then what tensors hold, of 1536 KiB.";
    let has_l1 = report.rows.iter().any(|row| row.keys.l1_tensor_bytes.is_some());
    let remarks = has_l1.then(|| legend.into()).into_iter().chain(sweep::remarks(report, detail));
    let what = "the fastest config at each setting";
    sweep::with_details(best_configs(report), what, [winners, cells::paragraph(remarks)], detail)
}

fn best_configs(report: &Report<MatmulKeys>) -> String {
    let has_rates = report.device.is_silicon();
    let (mark, legend) = if has_rates { ("!", " (! is inaccurate)") } else { ("inaccurate", "") };
    let settings = grouped(&report.rows, |row| {
        let case = &row.keys.case.matmul;
        (&row.shape, cells::matmul_setting(case), cells::config("", case))
    });
    let lines = settings.into_iter().filter_map(|rows| {
        let best = report.fastest(rows.into_iter().filter(|row| row.has_run()))?;
        let (mut line, rates) = (setting(report, best), &best.keys.rates);
        if has_rates {
            line.push(("TFLOPS", fixed(rates.tflops_trace, 1)));
            line.push(("%peak", fixed(rates.pct_peak_trace, 1)));
        }
        line.push(("pcc", fixed(best.accuracy.pcc, 5)));
        line.push(("", if best.status == Status::Inaccurate { mark } else { "" }.into()));
        Some(line)
    });
    let title = format!("Fastest config for each shape, dtype, fidelity and accumulation{legend}");
    sweep::table(&title, lines.collect())
}

fn setting(report: &Report<MatmulKeys>, row: &Row<MatmulKeys>) -> TitledCells {
    let (keys, case) = (&row.keys, &row.keys.case.matmul);
    let [dtypes, fidelity, accumulation] = cells::matmul_setting(case);
    let l1 = keys.l1_bytes.zip(keys.l1_tensor_bytes).map(|(buffers, tensors)| {
        format!("\nL1 {}+{} KiB", buffers.div_ceil(1024), tensors.div_ceil(1024))
    });
    vec![
        ("shape", row.shape.replace('/', " ")),
        ("w", dtypes),
        ("fid", fidelity),
        ("acc", accumulation),
        ("variant", cells::config(&keys.variant, case) + &l1.unwrap_or_default()),
        (cells::time_header(report), cells::time(report, row)),
    ]
}
