//! Pairs the rows of two runs of a program whose lines have moved or changed.

use std::collections::{HashMap, VecDeque};

use crate::record::{AnyKeys, LineKeys, Report, Row};

/// Each way pairs what those before it have left. Rows that tie are paired from the top down.
const WAYS: [fn(&LineKeys) -> [&str; 3]; 5] = [
    |keys| [&keys.place.file, &keys.place.function, keys.place.source.trim()],
    |keys| ["", &keys.place.function, keys.place.source.trim()],
    |keys| ["", "", keys.place.source.trim()],
    |keys| [&keys.place.file, &keys.place.function, ""],
    |keys| ["", &keys.place.function, ""],
];

/// Returns the rows that stand for the same case, old then new, in the new report's order.
pub(super) fn pairs<'a>(old: &'a Report, new: &'a Report) -> Vec<(&'a Row, &'a Row)> {
    let (mut left, mut right) = (lines(old), lines(new));
    if left.is_empty() || right.is_empty() {
        let old_rows: HashMap<&str, &Row> = old.rows.iter().map(|row| (&*row.id, row)).collect();
        return new.rows.iter().filter_map(|row| Some((*old_rows.get(&*row.id)?, row))).collect();
    }
    let mut pairs = Vec::new();
    for way in WAYS {
        let mut waiting: HashMap<_, VecDeque<_>> = HashMap::new();
        for (row, keys) in left.drain(..) {
            waiting.entry((&keys.operation, way(keys))).or_default().push_back((row, keys));
        }
        right.retain(|&(row, keys)| {
            let partner =
                waiting.get_mut(&(&keys.operation, way(keys))).and_then(VecDeque::pop_front);
            partner.inspect(|&(old, _)| pairs.push((old, row))).is_none()
        });
        left = from_the_top(waiting.into_values().flatten().collect());
    }
    pairs.sort_by_key(|(_, new)| new.index);
    pairs
}

type Line<'a> = (&'a Row, &'a LineKeys);

fn lines(report: &Report) -> Vec<Line<'_>> {
    let lines = report.rows.iter().filter_map(|row| match &*row.keys {
        AnyKeys::Line(keys) => Some((row, keys)),
        _ => None,
    });
    from_the_top(lines.collect())
}

fn from_the_top(mut lines: Vec<Line>) -> Vec<Line> {
    lines.sort_by_key(|(_, keys)| (&keys.place.file, keys.place.line));
    lines
}
