//! The tables of `calibrate`.

use std::ops::Range;

use crate::hardware::Card;
use crate::ops::matmul::calibrate::{Regret, Score};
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

pub fn errors(scores: &[(&str, Option<Score>)]) -> String {
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    let rows = scores.iter().filter_map(|(label, score)| {
        let Score { by_row, by_shape, regret } = (*score)?;
        let errors = [by_row.median, by_row.p90, by_shape.median, by_shape.p90].map(percent);
        let regrets = regret.map_or(["-", "-"].map(String::from), |regret| {
            [regret.mean, regret.worst].map(percent)
        });
        Some([vec![label.to_string()], errors.to_vec(), regrets.to_vec()].concat())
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
    let regret = scores.iter().find_map(|(_, score)| (*score)?.regret).map(|Regret { cases, .. }| {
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
