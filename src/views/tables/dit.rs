//! The tables of `dit-block`.

use super::cells::{self, fixed, or_dash};
use super::{Detail, network, plan};
use crate::metrics::Accuracy;
use crate::record::{
    self, DitKeys, DitResults, ReferenceCheck, Results, StageKeys, StageScore, Status,
};
use crate::views::console::table;

type DitReport = record::Report<DitKeys>;
type DitRow = record::Row<DitKeys>;

/// With more variants than this, only the winner's error is printed stage by stage.
const DETAILED_VARIANTS: usize = 3;

pub fn render(report: &DitReport, detail: Detail) -> String {
    let results = match &*report.results {
        Results::Dit(results) => results,
        _ => &DitResults::default(),
    };
    let is_chain = results.model.as_ref().is_some_and(|model| model.chain);
    let is_plan = results.plan.is_some();
    let mut parts: Vec<String> = reference(report, results).into_iter().collect();
    match report.rows.first() {
        None => {}
        Some(first) if !is_chain && first.keys.stages.len() <= 2 => {
            parts.push(side_by_side(report))
        }
        Some(_) => {
            let rows = if is_plan { Vec::new() } else { detailed_rows(report) };
            match detail {
                Detail::Brief => parts.extend(network::by_depth(&rows, depths)),
                Detail::Full => parts.extend(rows.iter().map(|row| by_depth(report, row))),
            }
            let is_short = report.rows.len() <= DETAILED_VARIANTS && !is_plan;
            parts.extend(by_timestep(report).filter(|_| detail == Detail::Full || is_short));
            parts.push(summary(report, is_chain));
        }
    }
    parts.push(match &results.plan {
        Some(findings) => plan::render(report, findings, detail),
        None => cells::paragraph(network::answer(report)),
    });
    parts.push(cells::paragraph(network::doubts(report, |row| !row.has_run(), detail)));
    cells::sections(parts)
}

fn depths(row: &DitRow) -> Vec<(String, Option<f64>)> {
    let number = |name: &str| name.split('_').next().unwrap_or(name).to_owned();
    row.keys
        .stages
        .iter()
        .map(|(name, stage)| (number(name), score(stage).out_vs_fp32_golden.rel_l2))
        .collect()
}

/// A stage that has not run has no figures.
fn score(stage: &StageKeys) -> StageScore {
    stage.outcome.as_ref().map(|outcome| outcome.score.clone()).unwrap_or_default()
}

fn figures(accuracy: &Accuracy) -> [String; 3] {
    [fixed(accuracy.pcc, 7), fixed(accuracy.rel_l2, 5), fixed(accuracy.max_abs, 3)]
}

fn stage_time_header(report: &DitReport) -> &'static str {
    if report.device.is_silicon() { "eager us" } else { "predicted_us" }
}

fn stage_time(report: &DitReport, stage: &StageKeys) -> String {
    let measured = stage.outcome.as_ref().and_then(|outcome| outcome.eager_block_us);
    fixed(if report.device.is_silicon() { measured } else { stage.predicted_us }, 0)
}

/// Shows each check of the reference if the report holds nothing else, and otherwise the worst.
fn reference(report: &DitReport, results: &DitResults) -> Option<String> {
    let checks = results.reference.as_ref()?.cpu_reference_vs_golden.iter();
    let checks = checks.filter_map(|(name, check)| match check {
        ReferenceCheck::VisibleKeys(_) => None,
        ReferenceCheck::Control(pcc) => Some((name, *pcc, None)),
        ReferenceCheck::Tap(accuracy) => Some((name, accuracy.pcc, accuracy.max_abs)),
    });
    if report.rows.is_empty() {
        let lines = checks.map(|(name, pcc, max_abs)| {
            vec![name.clone(), fixed(pcc, 9), or_dash(max_abs.map(|error| format!("{error:.1e}")))]
        });
        return Some(table(&["f64 reference", "PCC", "max|d|"], lines));
    }
    let tapped = checks.filter(|(name, ..)| name.ends_with("_vs_golden"));
    let errors: Vec<f64> = tapped.filter_map(|(.., max_abs)| max_abs).collect();
    let worst = errors.iter().copied().reduce(f64::max)?;
    Some(format!("f64 reference against {} golden taps: max|d| {worst:.1e}", errors.len()))
}

/// Gives each variant one line, with its one or two blocks beside each other.
fn side_by_side(report: &DitReport) -> String {
    let mut header = vec!["variant".to_owned()];
    header.extend(report.rows[0].keys.stages.keys().map(|name| format!("{name}\nPCC / max|d|")));
    header.extend([format!("{}\nper block", stage_time_header(report)), "status".into()]);
    let lines = report.rows.iter().map(|row| {
        let stages = row.keys.stages.values();
        let scores = stages.clone().map(|stage| {
            let [pcc, _, max_abs] = figures(&score(stage).out_vs_fp32_golden);
            format!("{pcc} / {max_abs}")
        });
        let times: Vec<String> = stages.map(|stage| stage_time(report, stage)).collect();
        let last = [times.join(" / "), row.status.to_string()];
        [row.variant_name().to_owned()].into_iter().chain(scores).chain(last).collect()
    });
    table(&header, lines)
}

fn detailed_rows(report: &DitReport) -> Vec<&DitRow> {
    let rows: Vec<&DitRow> =
        report.rows.iter().filter(|row| row.status != Status::Illegal).collect();
    if rows.len() <= DETAILED_VARIANTS {
        rows
    } else {
        vec![report.winner(&rows).unwrap_or(rows[0])]
    }
}

fn by_depth(report: &DitReport, row: &DitRow) -> String {
    let lines = row.keys.stages.iter().map(|(name, stage)| {
        let score = score(stage);
        let [pcc, rel_l2, max_abs] = figures(&score.out_vs_fp32_golden);
        let [added_pcc, added_rel_l2, _] =
            figures(&score.out_minus_in_vs_fp32_golden.unwrap_or_default());
        vec![name.clone(), pcc, rel_l2, max_abs, added_pcc, added_rel_l2, stage_time(report, stage)]
    });
    let time = stage_time_header(report);
    table(&[row.variant_name(), "out PCC", "rel_l2", "max|d|", "out-in PCC", "rel_l2", time], lines)
}

/// This table appears only where there are several timesteps.
fn by_timestep(report: &DitReport) -> Option<String> {
    let mut lines = Vec::new();
    for row in &report.rows {
        for at in row.keys.timesteps.iter().filter(|timesteps| timesteps.len() > 1).flatten() {
            let [pcc, rel_l2, max_abs] = figures(&at.accuracy);
            lines.push(vec![
                row.variant_name().into(),
                at.timestep.to_string(),
                pcc,
                rel_l2,
                max_abs,
            ]);
        }
    }
    (!lines.is_empty()).then(|| table(&["variant", "timestep", "PCC", "rel_l2", "max|d|"], lines))
}

fn summary(report: &DitReport, is_chain: bool) -> String {
    let lines = report.rows.iter().map(|row| {
        let [pcc, rel_l2, _] = figures(&row.accuracy);
        let (gain, weight_mb) = (fixed(row.accuracy.gain, 4), fixed(row.keys.network.weight_mb, 0));
        vec![
            row.variant_name().into(),
            pcc,
            rel_l2,
            gain,
            cells::time(report, row),
            weight_mb,
            row.status.to_string(),
        ]
    });
    let (pcc, time) =
        (if is_chain { "final PCC" } else { "worst PCC" }, cells::time_header(report));
    table(&["variant", pcc, "rel_l2", "gain", time, "weight_MB", "status"], lines)
}
