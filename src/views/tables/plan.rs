//! The tables of a precision plan: its mix, the savings near its cut, and how it did.

use std::collections::BTreeMap;

use super::Detail;
use super::cells::{self, fixed};
use super::network::near_tie;
use crate::precision::Findings;
use crate::precision::plan::{HeldOut, Trial};
use crate::record::{Keys, Report};
use crate::views::console::table;

/// This many savings are printed on each side of the cut.
const SAVINGS_SHOWN: usize = 4;

/// The report's first row is the plan, and its second is the best uniform variant.
pub fn render<K: Keys>(report: &Report<K>, plan: &Findings, detail: Detail) -> String {
    let conclusion = conclusion(report, plan).unwrap_or_default();
    let verdicts =
        conclusion.lines().map(String::from).chain(plan.passed_over.as_deref().map(near_tie));
    let verdicts = verdicts.chain(plan.held_out.iter().flat_map(verdict)).chain(culprit(plan));
    let verdicts = cells::paragraph(verdicts);
    let held_out = plan.held_out.iter().map(|held_out| both_inputs(plan, held_out));
    let savings = savings(plan).filter(|_| detail == Detail::Full);
    cells::sections(
        [mix(plan, detail)].into_iter().chain(savings).chain(held_out).chain([verdicts]),
    )
}

/// A brief view counts by formats and fidelity, and leaves the accumulation out.
fn mix(plan: &Findings, detail: Detail) -> String {
    let mut counts: BTreeMap<&str, BTreeMap<String, usize>> = BTreeMap::new();
    for site in &plan.sensitivity {
        let mut words = Vec::from_iter(site.planned.split('_'));
        if detail == Detail::Brief {
            // The accumulation stands after the dtype and the fidelity, and before any `out`.
            let end = words.iter().position(|&word| word == "out").unwrap_or(words.len());
            words.drain(end.min(2)..end);
        }
        *counts.entry(&site.projection).or_default().entry(words.join("_")).or_default() += 1;
    }
    let lines = counts.into_iter().map(|(projection, settings)| {
        let settings: Vec<String> =
            settings.iter().map(|(setting, count)| format!("{count} x {setting}")).collect();
        vec![projection.into(), settings.join(", ")]
    });
    table(&["projection", "planned settings, and in how many blocks"], lines)
}

fn savings(Findings { ranking, ranked_by_kl, .. }: &Findings) -> Option<String> {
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
            cells::yes_or_no(saving.taken).into(),
        ]
    });
    let rate = if *ranked_by_kl { "kl per us" } else { "rel_l2^2 per us" };
    let header = ["rank", "matmul", "to", "predicted_us saved", rate, "taken"];
    (!ranking.is_empty()).then(|| table(&header, lines))
}

/// Sets each variant's figures on the held-out input below those on the input that was planned on.
fn both_inputs(plan: &Findings, held_out: &HeldOut) -> String {
    let names = [Some(&plan.chosen_trial), plan.best_uniform.as_ref()];
    let planned = names.map(|name| plan.trials.iter().rfind(|trial| Some(&trial.name) == name));
    let pairs = held_out.trials.iter().zip(planned.into_iter().flatten());
    let runs = pairs.flat_map(|(other, own)| {
        [(&other.name, "planned on", own), (&other.name, "held out", other)]
    });
    let has_logits = held_out.trials.iter().any(|trial| trial.kl.is_some());
    let skipped = if has_logits { 0 } else { 2 };
    let lines = runs.map(|(name, input, trial)| {
        let verdict = if trial.within_budget { "within" } else { "over" };
        let figures = [fixed(trial.kl, 5), fixed(trial.top1_agreement, 3), fixed(trial.rel_l2, 4)];
        [&[name.clone(), input.into(), verdict.into()], &figures[skipped..]].concat()
    });
    table(&[&["variant", "input", "budget"], &["kl", "top-1", "rel_l2"][skipped..]].concat(), lines)
}

fn verdict(HeldOut { input, trials, rejected, .. }: &HeldOut) -> Option<String> {
    let outcome = match (&trials.first()?.error, rejected.len()) {
        (Some(reason), _) => format!("There the plan misses the budget: {reason}."),
        (None, 0) => "The plan is within the budget there too.".into(),
        (None, count) => {
            format!("The plan is within the budget there too; it ruled out {count} of the others.")
        }
    };
    Some(format!("The held-out input is {input}. {outcome}"))
}

fn culprit(plan: &Findings) -> Option<String> {
    let mut parts = plan.error_by_part.clone().sorted_by(|_, a, _, b| b.total_cmp(a));
    let (worst, share) = parts.next()?;
    let others = Vec::from_iter(parts.map(|(part, share)| format!("{part} {:.0}%", 100.0 * share)));
    Some(format!(
        "The part that adds most of the plan's squared error is {worst}, with {:.0}% ({}).",
        100.0 * share,
        others.join(", ")
    ))
}

fn of_logits(trial: &Trial) -> Option<String> {
    Some(format!("kl {:.5}, top-1 {:.3}, ", trial.kl?, trial.top1_agreement?))
}

fn conclusion<K: Keys>(report: &Report<K>, plan: &Findings) -> Option<String> {
    let planned = report.rows.first()?;
    let chosen = plan.trials.iter().find(|trial| trial.name == plan.chosen_trial);
    Some(match report.rows.get(1) {
        _ if !plan.met => format!(
            "No mix meets the budget, so no sweep file was written.\n\
             The closest reached {}rel_l2 {} and PCC {}.",
            chosen.and_then(of_logits).unwrap_or_default(),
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
