//! The tables of a precision plan: its mix, the savings near its cut, and how it did.

use std::collections::BTreeMap;

use super::cells::{self, fixed};
use crate::console::table;
use crate::precision::Findings;
use crate::record::{Keys, Report};

/// This many savings are printed on each side of the cut.
const SAVINGS_SHOWN: usize = 4;

/// The report's first row is the plan, and its second is the best uniform variant.
pub(crate) fn render<K: Keys>(report: &Report<K>, plan: &Findings) -> String {
    cells::sections([mix(plan)].into_iter().chain(savings(plan)).chain(conclusion(report, plan)))
}

fn mix(plan: &Findings) -> String {
    let mut counts: BTreeMap<&str, BTreeMap<&str, usize>> = BTreeMap::new();
    for site in &plan.sensitivity {
        *counts.entry(site.projection.name()).or_default().entry(&site.planned).or_default() += 1;
    }
    let lines = counts.into_iter().map(|(projection, settings)| {
        let settings: Vec<String> =
            settings.iter().map(|(setting, count)| format!("{count} x {setting}")).collect();
        vec![projection.into(), settings.join(", ")]
    });
    table(&["projection", "planned settings, and in how many blocks"], lines)
}

fn savings(Findings { ranking, .. }: &Findings) -> Option<String> {
    let cut = ranking.iter().position(|saving| !saving.taken).unwrap_or(ranking.len());
    let near_cut =
        (1..).zip(ranking).skip(cut.saturating_sub(SAVINGS_SHOWN)).take(2 * SAVINGS_SHOWN);
    let lines = near_cut.map(|(rank, saving)| {
        vec![
            format!("{rank}/{}", ranking.len()),
            format!("{} {}", saving.stage, saving.projection),
            saving.to.clone(),
            format!("{:.2}", saving.saved_us),
            format!("{:.1e}", saving.squared_error_per_us),
            if saving.taken { "yes" } else { "no" }.into(),
        ]
    });
    let header = ["rank", "matmul", "to", "predicted_us saved", "rel_l2^2 per us", "taken"];
    (!ranking.is_empty()).then(|| table(&header, lines))
}

fn conclusion<K: Keys>(report: &Report<K>, plan: &Findings) -> Option<String> {
    let planned = report.rows.first()?;
    Some(match report.rows.get(1) {
        _ if !plan.met => format!(
            "No mix meets the budget, so no sweep file was written.\n\
             The closest reached rel_l2 {} and PCC {}.",
            fixed(planned.accuracy.rel_l2, 5),
            fixed(planned.accuracy.pcc, 7),
        ),
        None => "The plan is within the budget; no uniform variant is.".into(),
        Some(uniform) => {
            let times = report.time_us(planned).zip(report.time_us(uniform));
            format!(
                "The plan takes {}% of the {} time of the best uniform variant within the budget.",
                fixed(times.map(|(plan, uniform)| 100.0 * plan / uniform), 1),
                report.time_basis()
            )
        }
    })
}
