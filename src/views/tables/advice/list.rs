//! The list of fixes: for each its calls as they are, the suggestion, and remarks below.

use indexmap::IndexSet;

use super::fixes::{ShownFix, percent, saving_us};
use crate::record::ProfileResults;
use crate::record::words::joined;
use crate::views::console::{table, wrapped};
use crate::views::tables::cells::fixed;

const NO_BREAK_SPACE: &str = "\u{a0}";

/// The full list, which has no `most`, has the Python too.
pub(super) fn render(fixes: &[ShownFix], most: Option<usize>, results: &ProfileResults) -> String {
    if fixes.is_empty() {
        return String::new();
    }
    let (shown, rest) = fixes.split_at(fixes.len().min(most.unwrap_or(usize::MAX)));
    let now = if results.of_program { "predicted_us" } else { "profiled_us" };
    let header = ["fixes, by time saved", "calls", now, "expected_us", "rel_l2", "saving"];
    let lines = shown.iter().flat_map(|fix| before_and_after(fix, results));
    let table = table(&header, lines).replace(NO_BREAK_SPACE, " ");

    // A fix's title and remarks span the columns, so they go between the table's lines.
    let conditions: IndexSet<&str> = shown.iter().filter_map(|fix| fix.condition).collect();
    let (mut starts, mut text, mut below) = (shown.iter(), Vec::new(), Vec::new());
    for line in table.lines() {
        if line.starts_with("  now ")
            && let Some(fix) = starts.next()
        {
            text.append(&mut below);
            text.push(wrapped(&fix.title));
            below.extend(remarks(fix, &conditions));
            let python = fix.python.filter(|_| most.is_none()).unwrap_or_default();
            below.extend(python.lines().map(|line| format!("        {line}")));
        }
        text.push(line.into());
    }
    text.append(&mut below);
    if !rest.is_empty() {
        let (count, us) = (rest.len(), saving_us(rest));
        text.push(format!("The other fixes ({count}) save {us:.0} us more; --verbose lists them."));
    }
    if shown.iter().any(|fix| fix.is_extrapolated) {
        text.push("* This rests on no published measurement of such a call.".into());
    }
    text.extend(
        (1..).zip(conditions).map(|(number, own)| wrapped(&format!("[{number}] Only if {own}."))),
    );
    text.push(wrapped(
        "`export REPORT --format ttnn` writes the fixes as Python. Pass a matmul's config in place of any \
         core_grid, with its compute config, and drop `activation` where it has a fused_activation.",
    ));
    text.join("\n")
}

/// The table must not break these cells at their spaces.
fn before_and_after(fix: &ShownFix, results: &ProfileResults) -> [Vec<String>; 2] {
    let [now, then] = &fix.configs;
    let [us, expected_us] = fix.call_us.map(|us| fixed(Some(us), 1));
    let [error, new_error] = fix.rel_l2.map(|error| fixed(error, 4));
    let expected_us = expected_us + if fix.is_extrapolated { "*" } else { "" };
    let (none, saving) = (String::new, percent(fix.saving_us() / results.total_us));
    let now = [format!("  now {now}"), fix.calls.to_string(), us, none(), error, none()];
    let then = [format!("  use {then}"), none(), none(), expected_us, new_error, saving];
    [now, then].map(|line| line.map(|cell| cell.replace(' ', NO_BREAK_SPACE)).to_vec())
}

fn remarks(fix: &ShownFix, conditions: &IndexSet<&str>) -> Option<String> {
    let place = fix.condition.and_then(|condition| conditions.get_index_of(condition));
    let footnote = place.map(|place| format!("see [{}]", place + 1));
    let remarks = joined(fix.remarks.iter().cloned().chain(footnote), "; ")?;
    // `wrapped` drops leading spaces, so underscores stand in for the indent.
    let indented = wrapped(&format!("_____ {remarks}")).replacen("_____", "     ", 1);
    Some(indented.replace("\n  ", "\n      "))
}
