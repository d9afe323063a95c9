//! The tables of `calibrate`.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::hardware::Card;
use crate::ops::matmul::calibrate::{Regret, Score, TimedCase};
use crate::views::console;

pub fn constants(before: &Card, after: &Card, places: Range<usize>) -> String {
    let rows =
        before.constants().into_iter().zip(after.constants()).take(places.end).skip(places.start);
    console::table(
        &["constant", "before", "after"],
        rows.map(|((name, before), (_, after))| {
            vec![name.to_string(), before.to_string(), after.to_string()]
        }),
    )
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// The error of the `predicted` times for each operation, if the rows are of several.
pub fn by_operation<T: TimedCase>(label: &str, rows: &[T], predicted: &[f64]) -> String {
    let mut operations: BTreeMap<_, (Vec<T>, Vec<f64>)> = BTreeMap::new();
    for (row, &us) in rows.iter().zip(predicted) {
        operations.entry(row.operation()).or_default().extend([(row.clone(), us)]);
    }
    if operations.len() < 2 {
        return String::new();
    }
    let lines = operations.into_iter().map(|(name, (rows, predicted))| {
        let (name, errors) = (name.unwrap_or_default(), Score::of(&rows, &predicted).by_row);
        vec![name.into(), rows.len().to_string(), percent(errors.median), percent(errors.p90)]
    });
    format!(
        "Each operation, {label}:\n{}",
        console::table(&["operation", "rows", "median", "p90"], lines)
    )
}

pub fn errors(scores: &[(&str, Score)]) -> String {
    let rows = scores.iter().map(|(label, score)| {
        let Score { by_row, by_shape, regret } = *score;
        let errors = [by_row.median, by_row.p90, by_shape.median, by_shape.p90].map(percent);
        let regrets = regret.map_or(["-", "-"].map(String::from), |regret| {
            [regret.mean, regret.worst].map(percent)
        });
        [vec![label.to_string()], errors.to_vec(), regrets.to_vec()].concat()
    });
    let header = [
        "error",
        "median",
        "p90",
        "median by shape",
        "p90 by shape",
        "mean regret",
        "worst regret",
    ];
    let regret = scores.iter().find_map(|(_, score)| score.regret).map(|Regret { cases, .. }| {
        format!(
            " Regret is how much slower the model's first choice ran than\nthe measured best, over \
             the {cases} cases that have several configs."
        )
    });
    format!(
        "{}\n\n\"By shape\" counts each shape once.{}",
        console::table(&header, rows),
        regret.unwrap_or_default()
    )
}
