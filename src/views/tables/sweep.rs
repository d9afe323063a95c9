//! What the tables of all the sweeps share: the winners and remarks, and the details where they fit.

use std::fmt::Display;

use super::{Detail, cells};
use crate::groups::grouped;
use crate::record::{Keys, Report, Row};
use crate::views::console;

/// With its footer and the notes of its run, a view of this many lines fits one screen.
const SCREEN_LINES: usize = 30;
/// A brief view lists no more winners than this, which is as many as any built-in sweep has.
const MOST_WINNERS: usize = 40;

/// Each cell of a table's line comes with its column's title.
pub type TitledCells = Vec<(&'static str, String)>;

pub fn table<T: Display>(title: &str, lines: Vec<Vec<(T, String)>>) -> String {
    let Some(first) = lines.first() else { return String::new() };
    let header = Vec::from_iter(first.iter().map(|(title, _)| title.to_string()));
    let lines = lines.into_iter().map(|line| line.into_iter().map(|(_, cell)| cell).collect());
    format!("{}\n{}", console::wrapped(title), console::table(&header, lines))
}

/// Returns the table of winners, under a title that says what made them win.
pub fn winners<K: Keys, T: Display>(
    report: &Report<K>,
    lines: Vec<Vec<(T, String)>>,
    detail: Detail,
) -> String {
    let rule =
        match report.rows.iter().any(|row| row.accuracy.is_scored() && !row.keys.is_baseline()) {
            true => "case that passes the accuracy gate",
            false => "legal case; accuracy was not checked",
        };
    first_winners(&format!("Winner for each shape: the fastest {rule}"), lines, detail)
}

pub fn first_winners<T: Display>(
    title: &str,
    mut lines: Vec<Vec<(T, String)>>,
    detail: Detail,
) -> String {
    if detail == Detail::Full || lines.len() <= MOST_WINNERS {
        return table(title, lines);
    }
    let rest = lines.drain(MOST_WINNERS..).count();
    format!("{}\n--verbose, here or on `report`, adds {rest} more lines.", table(title, lines))
}

/// Puts `details` before the `answer`, unless a brief view has no room for them.
pub fn with_details(details: String, what: &str, answer: [String; 2], detail: Detail) -> String {
    let answer = cells::sections(answer);
    if detail == Detail::Full || details.lines().count() + answer.lines().count() <= SCREEN_LINES {
        return cells::sections([details, answer]);
    }
    format!("{answer}\n--verbose, here or on `report`, adds {what}.")
}

/// Explains each shape that has no winner, each tie, and each reason to doubt a case.
pub fn remarks<K: Keys>(report: &Report<K>, detail: Detail) -> Vec<String> {
    let no_winner = |mut shape: Vec<&Row<K>>| {
        shape.retain(|row| !row.keys.is_baseline());
        let closest = cells::most_accurate(&shape);
        closest.filter(|_| report.winner(&shape).is_none()).map(cells::no_winner)
    };
    let no_winners = detail.first_few(report.shapes().into_iter().filter_map(no_winner));
    [no_winners, detail.first_few(cells::ties(report)), cautions(report, detail)].concat()
}

fn cautions<K: Keys>(report: &Report<K>, detail: Detail) -> Vec<String> {
    let doubted = report.rows.iter().filter_map(|row| Some((&row.id, row.keys.caution()?)));
    detail.first_few(grouped(doubted, |(_, caution)| caution.clone()).iter().map(|alike| {
        let (id, caution) = &alike[0];
        let more =
            if alike.len() > 1 { format!(" and {} more", alike.len() - 1) } else { "".into() };
        format!("{}{} (in {id}{more}).", caution[..1].to_uppercase(), &caution[1..])
    }))
}
