//! The screen of `run`: whether it was exact, and the lines that matter most.

use super::Detail;
use super::cells::{self, fixed};
use crate::record::{LineKeys, ProgramResults, Report, Results, Row};
use crate::views::console;

/// Without `--verbose`, each list has this many lines.
const LISTED: usize = 5;
/// These keep a table's row on one line.
const MOST_NAME_CHARS: usize = 20;
const MOST_SOURCE_CHARS: usize = 30;

pub fn render(report: &Report<LineKeys>, detail: Detail) -> String {
    let Results::Run(results) = &*report.results else { return String::new() };
    let most = if detail == Detail::Full { usize::MAX } else { LISTED };
    let sections = [
        cells::paragraph(verdicts(report, results)),
        errors(report, most),
        times(report, results, most),
        cells::paragraph(warnings(report, results, most)),
    ];
    cells::sections(sections)
}

/// The first sentence says how far the values can be trusted.
pub fn verdicts(report: &Report<LineKeys>, results: &ProgramResults) -> Vec<String> {
    let (calls, on_device) = (results.calls, report.device.kind.is_some());
    let first = match (&results.first_inexact, &results.stopped, &results.first_difference) {
        (.., Some(difference)) => {
            format!("The device first differs from the emulator in {difference}.")
        }
        (Some(event), ..) if !on_device => format!(
            "NOT EXACT from {}:{} on, at {}: {}.",
            event.file, event.line, event.operation, event.what
        ),
        (_, Some(stop), _) => format!("Stopped, since the run would not be exact from {stop}."),
        _ if calls == 0 => "The program made no ttnn call on a device.".into(),
        _ if on_device => format!(
            "The device gave the emulator's bits in all {} results that were compared.",
            results.compared_results
        ),
        _ => format!("Exact: all {calls} calls gave the bits of a p150a."),
    };
    let is_said = results.first_inexact.is_none() && results.stopped.is_some();
    [first].into_iter().chain(report.shortfall().filter(|_| !is_said)).collect()
}

fn place(row: &Row<LineKeys>) -> String {
    let name = row.keys.place.file.rsplit('/').next().unwrap_or_default();
    format!("{name}:{}", row.keys.place.line)
}

fn clipped(text: &str, most: usize) -> String {
    let is_whole = text.chars().count() <= most;
    if is_whole { text.into() } else { text.chars().take(most - 1).chain(['…']).collect() }
}

fn line_cells(row: &Row<LineKeys>) -> Vec<String> {
    let LineKeys { operation, calls, place: at, .. } = &*row.keys;
    let source =
        clipped(&Vec::from_iter(at.source.split_whitespace()).join(" "), MOST_SOURCE_CHARS);
    let name = clipped(operation.rsplit('.').next().unwrap_or_default(), MOST_NAME_CHARS);
    vec![place(row), name, calls.to_string(), source]
}

fn leading(
    report: &Report<LineKeys>,
    most: usize,
    figure: fn(&Row<LineKeys>) -> Option<f64>,
) -> Vec<&Row<LineKeys>> {
    let size = |row: &Row<LineKeys>| figure(row).unwrap_or(0.0);
    let mut rows = Vec::from_iter(report.rows.iter().filter(|row| size(row) > 0.0));
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
    rows.truncate(most);
    rows
}

fn list(
    title: &str,
    figures: [&str; 2],
    rows: &[&Row<LineKeys>],
    cells: impl Fn(&Row<LineKeys>) -> [String; 2],
) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let header = [figures[0], figures[1], "line", "operation", "calls", "source"];
    let lines = rows.iter().map(|row| [cells(row).to_vec(), line_cells(row)].concat());
    format!("{title}\n{}", console::table(&header, lines))
}

fn errors(report: &Report<LineKeys>, most: usize) -> String {
    let rows = leading(report, most, |row| row.accuracy.rel_l2);
    list("The lines that add most error", ["rel_l2", "accumulated"], &rows, |row| {
        [row.accuracy.rel_l2, row.keys.accumulated_rel_l2].map(|error| match error {
            Some(huge @ 1e3..) => format!("{huge:.1e}"),
            _ => fixed(error, 5),
        })
    })
}

fn times(report: &Report<LineKeys>, results: &ProgramResults, most: usize) -> String {
    let (rows, total) = (leading(report, most, |row| row.times.predicted_us), results.predicted_us);
    let left_out = match results.unpredicted_calls {
        0 => String::new(),
        calls => format!(", leaving out {calls} calls with no prediction"),
    };
    let title = format!("The lines that take most time, of {total:.1} us predicted{left_out}");
    list(&title, ["predicted_us", "share"], &rows, |row| {
        let share = row.times.predicted_us.unwrap_or(0.0) / total;
        [cells::time(report, row), format!("{:.0}%", 100.0 * share)]
    })
}

pub fn warnings(report: &Report<LineKeys>, results: &ProgramResults, most: usize) -> Vec<String> {
    let special = results.first_non_finite.iter().map(|event| {
        let at = format!("{}:{}", event.file, event.line);
        format!("The first {} comes from {} at {at}.", event.what, event.operation)
    });
    let traps =
        report.rows.iter().flat_map(|row| row.keys.traps.iter().map(move |trap| (row, trap)));
    let traps = crate::groups::grouped(traps, |(_, trap)| *trap).into_iter().map(|found| {
        format!("Trap at {}: {}.", places(found.iter().map(|(row, _)| *row), most), found[0].1)
    });
    let inexact = Vec::from_iter(report.rows.iter().filter(|row| !row.keys.exact));
    let what = if report.device.kind.is_some() { "Not compared" } else { "Not exact" };
    let is_news = inexact.len() > usize::from(report.device.kind.is_none());
    let inexact = is_news.then(|| format!("{what}: {}.", places(inexact, most)));
    special.chain(traps.take(most)).chain(inexact).collect()
}

fn places<'a>(rows: impl IntoIterator<Item = &'a Row<LineKeys>>, most: usize) -> String {
    let mut places = Vec::from_iter(rows.into_iter().map(place));
    places.dedup();
    let more = places.len().saturating_sub(most);
    places.truncate(most);
    format!(
        "{}{}",
        places.join(", "),
        if more > 0 { format!(" and {more} more") } else { String::new() }
    )
}
