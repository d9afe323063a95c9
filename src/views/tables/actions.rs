//! A policy's errors by action group.

use super::cells::{self, fixed, or_dash};
use crate::record::words::counted;
use crate::record::{ActionFigures, GroupError, ModelKeys};
use crate::views::console::table;

pub const HEADER: [&str; 6] =
    ["action group", "worst error", "typical error", "seed spread", "rel_l2", "pcc"];

/// The robot's units may be radians or encoder counts, so a figure has three significant digits.
fn significant(value: Option<f64>) -> String {
    or_dash(value.map(|value| match value.abs().log10().floor() {
        _ if value == 0.0 => "0".into(),
        power if power < -5.0 => format!("{value:.2e}"),
        power => format!("{value:.*}", (2.0 - power).max(0.0) as usize),
    }))
}

pub fn line(group: &GroupError) -> Vec<String> {
    let errors = [group.worst_error, group.typical_error, group.seed_spread].map(significant);
    let judged = [fixed(group.accuracy.rel_l2, 4), fixed(group.accuracy.pcc, 5)];
    [group.name.clone()].into_iter().chain(errors).chain(judged).collect()
}

/// Says what the figures cover.
pub fn scope(actions: &ActionFigures) -> String {
    let (observations, seeds) =
        (counted(actions.observations, "observation"), counted(actions.seeds, "noise seed"));
    format!("in {}, over {observations} and {seeds}", actions.units())
}

pub fn render(keys: &ModelKeys, actions: &ActionFigures) -> String {
    if keys.action_groups.is_empty() {
        return String::new();
    }
    let title = format!("Action errors of {}, {}:", keys.variant, scope(actions));
    let spread = match actions.seeds {
        1 => {
            "With more --seeds, the reference's own spread between seeds stands beside each error."
        }
        _ => {
            "The reference's own actions differ between seeds by the seed spread. An error far below it is harmless."
        }
    };
    let table = table(&HEADER, keys.action_groups.iter().map(line));
    [cells::paragraph([title]), table, cells::paragraph([spread.into()])].join("\n")
}
