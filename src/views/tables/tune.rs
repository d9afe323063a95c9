//! The tables of `tune`: each shape's frontier of time against error, then the winners.

use super::cells::{self, fixed, or_dash};
use crate::console::{table, wrapped};
use crate::record::{self, FrontierPoint, MatmulKeys, Results, Speedups};

type Report = record::Report<MatmulKeys>;
type Row = record::Row<MatmulKeys>;

pub(crate) fn render(report: &Report) -> String {
    let shapes = report.shapes();
    let frontiers = shapes.iter().filter_map(|rows| frontier(report, &rows[0].shape));
    let losers = shapes.iter().filter(|rows| report.winner(rows).is_none());
    let remarks = cells::l1_legend(report)
        .into_iter()
        .chain(losers.filter_map(|rows| no_winner(rows)))
        .chain(cells::ties(report));
    cells::sections(frontiers.chain(winners(report, &shapes)).chain([cells::paragraph(remarks)]))
}

fn frontier(report: &Report, shape: &str) -> Option<String> {
    let Results::Tune(frontiers) = &*report.results else { return None };
    let line = |point: &FrontierPoint| {
        let mut line = cells::matmul_setting(&point.case).to_vec();
        line.extend([
            cells::config(&point.variant, &point.case),
            format!("{:.2}", point.predicted_us),
            format!("{:.5}", point.rel_l2),
            if point.within_budget { "met" } else { "missed" }.into(),
        ]);
        line
    };
    let lines = frontiers.get(shape)?.frontier.iter().map(line);
    let header = ["w", "fid", "acc", "config", "predicted_us", "rel_l2", "budget"];
    let title =
        format!("Frontier of predicted time against emulated error: {}", shape.replace('/', " "));
    Some(format!("{}\n{}", wrapped(&title), table(&header, lines)))
}

fn winners(report: &Report, shapes: &[Vec<&Row>]) -> Option<String> {
    let (mut lines, mut legend) = (Vec::new(), "");
    for (shape, winner) in shapes.iter().filter_map(|shape| Some((shape, report.winner(shape)?))) {
        let (keys, mut time) = (&winner.keys, cells::time(report, winner));
        if !report.device.is_silicon() && keys.extrapolated.is_some() {
            time.push('*');
            legend = "\n* Outside the data that the model was fitted to.";
        }
        if let Some(us) = keys.tune.as_ref().and_then(|tune| tune.conversion_us) {
            time += &format!("\n+{us:.1} to move a");
        }
        let count =
            keys.count.flatten().map(|count| format!(", count {count}")).unwrap_or_default();
        let [dtypes, fidelity, accumulation] = cells::matmul_setting(&keys.case.matmul);
        let speedups = Speedups::of(report, shape, winner);
        let times_as_fast = |ratio: Option<f64>| or_dash(ratio.map(|ratio| format!("{ratio:.2}x")));
        lines.push(vec![
            format!("{}{count}\n{}", winner.shape.replace('/', " "), cells::config_with_l1(keys)),
            format!("{dtypes} {fidelity}\n{accumulation}"),
            time,
            fixed(winner.accuracy.rel_l2, 4),
            times_as_fast(speedups.speedup_over_auto),
            times_as_fast(speedups.speedup_over_original),
        ]);
    }
    let time = cells::time_header(report);
    let header = ["shape and config", "setting", time, "rel_l2", "vs auto", "vs original"];
    (!lines.is_empty()).then(|| {
        format!(
            "Winner for each shape, with its gain over the best of auto and of the original's \
             candidates\n{}{legend}",
            table(&header, lines)
        )
    })
}

fn no_winner(shape: &[&Row]) -> Option<String> {
    let marked = shape.iter().find(|row| row.keys.tune.as_ref().is_some_and(|tune| tune.closest));
    let row = marked.copied().or(cells::most_accurate(shape))?;
    let reached = match &row.accuracy {
        accuracy if accuracy.is_scored() => format!(
            "reached pcc {}, rel_l2 {} and gain {}",
            fixed(accuracy.pcc, 7),
            fixed(accuracy.rel_l2, 5),
            fixed(accuracy.gain, 5)
        ),
        _ => format!("is {}", row.status),
    };
    let reason = row.error.as_deref().unwrap_or("it has no time");
    Some(format!("No case meets the budget. The closest, {}, {reached}: {reason}", row.id))
}
