//! What the tables of `model` and `dit-block` share.

use super::Detail;
use super::cells::{self, fixed};
use crate::record::{Keys, Report, Row, Status};
use crate::views::console::table;

/// The error is shown at this many depths.
const DEPTHS: usize = 7;

/// Names the winner, or else says how the closest variant failed.
pub fn answer<K: Keys>(report: &Report<K>) -> Vec<String> {
    let ran: Vec<_> = report.rows.iter().filter(|row| row.has_run()).collect();
    let Some(winner) = report.winner(&ran) else {
        let closest = cells::most_accurate(&ran).filter(|row| row.status == Status::Inaccurate);
        return Vec::from_iter(
            closest.map(|row| format!("{}. {}", row.shape, cells::no_winner(row))),
        );
    };
    let kind = if winner.accuracy.is_scored() { "accurate variant" } else { "variant" };
    let (header, time) = (cells::time_header(report), cells::time(report, winner));
    let answer =
        format!("Fastest {kind} for {}: {} ({header} {time})", winner.shape, winner.variant_name());
    let fastest = report.fastest(ran.into_iter().filter(|row| row.may_win()));
    let faster = fastest.filter(|row| {
        report.time_us(row) < report.time_us(winner) && report.results.plan().is_none()
    });
    [answer]
        .into_iter()
        .chain(faster.map(|row| near_tie(row.variant_name())))
        .chain(cells::ties(report))
        .collect()
}

pub fn near_tie(faster: &str) -> String {
    format!(
        "Among predicted times within 1% of the best the most accurate wins, so {faster} is passed over."
    )
}

/// Says why any variant that is `wanted` is not ok, and which cannot be vouched for.
pub fn doubts<K: Keys>(
    report: &Report<K>,
    wanted: fn(&Row<K>) -> bool,
    detail: Detail,
) -> Vec<String> {
    let about =
        |row: &Row<K>, reason: Option<String>| Some(format!("{}: {}", row.variant_name(), reason?));
    let errors = report
        .rows
        .iter()
        .filter(|row| wanted(row))
        .filter_map(|row| about(row, row.error.clone()));
    let cautions = report.rows.iter().filter_map(|row| about(row, row.keys.caution()));
    [detail.first_few(errors), detail.first_few(cautions)].concat()
}

/// Each depth has a name, and the error there.
type Depths = Vec<(String, Option<f64>)>;

/// Gives each row's error at a few of its `depths`.
pub fn by_depth<K>(rows: &[&Row<K>], depths: fn(&Row<K>) -> Depths) -> Option<String> {
    let names = depths(rows.first()?);
    let last = names.len().checked_sub(1)?;
    let mut shown: Vec<usize> = (0..DEPTHS).map(|place| place * last / (DEPTHS - 1)).collect();
    shown.dedup();
    let names = shown.iter().map(|&depth| &*names[depth].0);
    let header: Vec<&str> = ["rel_l2 by depth"].into_iter().chain(names).collect();
    let lines = rows.iter().map(|row| {
        let errors = depths(row);
        let error = |&depth: &usize| fixed(errors.get(depth).and_then(|own| own.1), 4);
        [row.variant_name().to_owned()].into_iter().chain(shown.iter().map(error)).collect()
    });
    Some(table(&header, lines))
}
