//! The tables of `tune`: a line for each winner, and on request each shape's frontier.

use super::cells::{self, fixed, or_dash};
use super::{Detail, sweep};
use crate::hardware::{Placement, Placements};
use crate::record::{FrontierPoint, MatmulKeys, Report, Results, Row, Speedups};

pub fn render(report: &Report<MatmulKeys>, detail: Detail) -> String {
    let shapes = report.shapes();
    let losers = shapes.iter().filter(|rows| report.winner(rows).is_none());
    let losers = detail.first_few(losers.filter_map(|rows| no_winner(rows)));
    let remarks = cells::paragraph([losers, detail.first_few(cells::ties(report))].concat());
    cells::sections(winners(report, detail).into_iter().chain([remarks]))
}

/// Returns a table for each shape that was searched.
pub fn frontiers(report: &Report) -> Vec<String> {
    report.shapes().iter().filter_map(|rows| frontier(report, &rows[0].shape)).collect()
}

fn frontier(report: &Report, shape: &str) -> Option<String> {
    let Results::Tune(frontiers) = &*report.results else { return None };
    let line = |point: &FrontierPoint| {
        let mut line =
            Vec::from_iter(["w", "fid", "acc"].into_iter().zip(cells::matmul_setting(&point.case)));
        line.extend([
            ("config", cells::config(&point.variant, &point.case)),
            ("predicted_us", format!("{:.2}", point.predicted_us)),
            ("rel_l2", format!("{:.5}", point.rel_l2)),
            ("budget", if point.within_budget { "met" } else { "missed" }.into()),
        ]);
        line
    };
    let title =
        format!("Frontier of predicted time against emulated error: {}", shape.replace('/', " "));
    Some(sweep::table(&title, frontiers.get(shape)?.frontier.iter().map(line).collect()))
}

fn winners(report: &Report<MatmulKeys>, detail: Detail) -> Option<String> {
    let won = report.winners();
    let is_placed = won.iter().any(|row| row.keys.case.matmul.memory != Placements::default());
    let conversion_us = |row: &Row<MatmulKeys>| row.keys.tune.as_ref()?.conversion_us;
    let line = |shape: &Vec<&Row<MatmulKeys>>| {
        let winner = report.winner(shape)?;
        let (keys, case) = (&winner.keys, &winner.keys.case.matmul);
        let count = keys.count.flatten().map(|count| format!(", count {count}"));
        let moving = conversion_us(winner).map(|us| format!("+{us:.1}"));
        let speedup = Speedups::of(report, shape, winner).speedup_over_auto;
        let mut line = vec![
            ("shape", winner.shape.replace('/', " ") + &count.unwrap_or_default()),
            ("setting", cells::matmul_setting(case).join(" ")),
            ("family", case.config.family().to_string()),
            ("a w out", case.memory.all().map(abbreviated).join(" ")),
            (cells::time_header(report), cells::time(report, winner) + &moving.unwrap_or_default()),
            ("rel_l2", fixed(winner.accuracy.rel_l2, 4)),
            ("vs auto", or_dash(speedup.map(|ratio| format!("{ratio:.2}x")))),
        ];
        line.retain(|&(title, _)| is_placed || title != "a w out");
        Some(line)
    };
    let is_moved = won.iter().any(|row| conversion_us(row).is_some());
    let legend = [
        Some("A setting is the weights' dtype, the fidelity and the width of the sums (+l1: packer_l1_acc)."),
        Some("`vs auto` is the speed-up over the best case that leaves the config to ttnn."),
        is_placed.then_some("D is DRAM and L is L1, in width (w), height (h) or block (b) shards or else interleaved."),
        is_moved.then_some("A time after + is the predicted time of moving the activations."),
        Some("`export --format ttnn` gives the whole configs, and --frontiers the other choices."),
    ];
    let legend = cells::paragraph(legend.into_iter().flatten().map(String::from));
    let lines = report.shapes().iter().filter_map(line).collect();
    (!won.is_empty()).then(|| {
        format!("{}\n\n{legend}", sweep::first_winners("Winner for each shape", lines, detail))
    })
}

/// `l1_width_sharded` becomes `Lw`.
fn abbreviated(placement: Placement) -> String {
    let initials: String = placement.name().split('_').take(2).map(|word| &word[..1]).collect();
    initials[..1].to_uppercase() + &initials[1..]
}

fn no_winner(shape: &[&Row<MatmulKeys>]) -> Option<String> {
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
