//! The tables of `tune`: a line for each winner, and on request each shape's frontier.

use super::cells::{self, fixed, or_dash};
use crate::hardware::{Placement, Placements};
use crate::record::{self, FrontierPoint, MatmulKeys, Results, Speedups};
use crate::views::console::{table, wrapped};

type Report = record::Report<MatmulKeys>;
type Row = record::Row<MatmulKeys>;

pub fn render(report: &Report) -> String {
    let shapes = report.shapes();
    let losers = shapes.iter().filter(|rows| report.winner(rows).is_none());
    let remarks = losers.filter_map(|rows| no_winner(rows)).chain(cells::ties(report));
    cells::sections(winners(report, &shapes).into_iter().chain([cells::paragraph(remarks)]))
}

/// Returns a table for each shape that was searched.
pub fn frontiers(report: &record::Report) -> Vec<String> {
    report.shapes().iter().filter_map(|rows| frontier(report, &rows[0].shape)).collect()
}

fn frontier(report: &record::Report, shape: &str) -> Option<String> {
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
    let won: Vec<(&Row, Speedups)> = (shapes.iter())
        .filter_map(|shape| report.winner(shape).map(|won| (won, Speedups::of(report, shape, won))))
        .collect();
    let is_placed = won.iter().any(|(row, _)| row.keys.case.matmul.memory != Placements::default());
    let conversion_us = |row: &Row| row.keys.tune.as_ref()?.conversion_us;
    let line = |(winner, speedups): &(&Row, Speedups)| {
        let (keys, case) = (&winner.keys, &winner.keys.case.matmul);
        let count = keys.count.flatten().map(|count| format!(", count {count}"));
        let moving = conversion_us(winner).map(|us| format!("+{us:.1}"));
        let mut line = vec![
            winner.shape.replace('/', " ") + &count.unwrap_or_default(),
            cells::matmul_setting(case).join(" "),
            keys.variant.split(':').next().unwrap_or_default().into(),
        ];
        line.extend(is_placed.then(|| case.memory.all().map(abbreviated).join(" ")));
        line.extend([
            cells::time(report, winner) + &moving.unwrap_or_default(),
            fixed(winner.accuracy.rel_l2, 4),
            or_dash(speedups.speedup_over_auto.map(|ratio| format!("{ratio:.2}x"))),
        ]);
        line
    };
    let mut header = vec!["shape", "setting", "family"];
    header.extend(is_placed.then_some("a w out"));
    header.extend([cells::time_header(report), "rel_l2", "vs auto"]);
    let legend = [
        (
            true,
            "A setting is the weights' dtype, the fidelity and the width of the sums (+l1: packer_l1_acc).",
        ),
        (true, "`vs auto` is the speed-up over the best case that leaves the config to ttnn."),
        (
            is_placed,
            "D is DRAM and L is L1, in width (w), height (h) or block (b) shards or else interleaved.",
        ),
        (
            won.iter().any(|(row, _)| conversion_us(row).is_some()),
            "A time after + is the predicted time of moving the activations.",
        ),
        (
            true,
            "`export --format ttnn` gives the whole configs, and --frontiers the other choices.",
        ),
    ];
    let legend = legend.into_iter().filter(|&(shown, _)| shown).map(|(_, line)| line.into());
    (!won.is_empty()).then(|| {
        let table = table(&header, won.iter().map(line));
        format!("Winner for each shape\n{table}\n\n{}", cells::paragraph(legend))
    })
}

/// `l1_width_sharded` becomes `Lw`.
fn abbreviated(placement: Placement) -> String {
    let initials: String = placement.name().split('_').take(2).map(|word| &word[..1]).collect();
    initials[..1].to_uppercase() + &initials[1..]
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
