//! The tables of `dit-block` and `dit-plan`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::cells::{self, fixed};
use crate::console::{table, wrapped};
use crate::report::{Report, Row, Status};

/// With more variants than this, only the winner's error is printed stage by stage.
const DETAILED_VARIANTS: usize = 3;
/// How many savings are printed on each side of a plan's cut.
const SAVINGS_SHOWN: usize = 4;

pub fn render(report: &Report) -> String {
    let plan = report.results.get("plan");
    let is_chain = report.results.get("model").is_some_and(|model| model["chain"] == true);
    let mut parts: Vec<String> = reference(report).into_iter().collect();
    if let Some(first) = report.rows.first() {
        if !is_chain && stages(first).len() <= 2 {
            parts.push(side_by_side(report));
        } else {
            if plan.is_none() {
                parts.extend(detailed_rows(report).into_iter().map(|row| by_depth(report, row)));
            }
            parts.extend(by_timestep(report));
            parts.push(summary(report, is_chain));
        }
    }
    match plan {
        Some(plan) => parts.extend(plan_findings(report, plan)),
        None => parts.push(conclusions(report).join("\n")),
    }
    let remarks = report.rows.iter().filter_map(|row| {
        let reason = row.detail.get("unverified")?.as_str()?;
        Some(vec![name(row).into(), reason.into()])
    });
    let remarks: Vec<_> = remarks.collect();
    if !remarks.is_empty() {
        parts.push(table(&["not verified", "because"], remarks));
    }
    parts.join("\n\n")
}

fn name(row: &Row) -> &str {
    row.id.strip_prefix("variant_").unwrap_or(&row.id)
}

/// A row's blocks and head, by their keys.
fn stages(row: &Row) -> Vec<(&String, &Value)> {
    let is_stage = |(key, _): &(&String, &Value)| key.starts_with("block") || *key == "head";
    row.detail.iter().filter(is_stage).collect()
}

fn figure(value: &Value, places: usize) -> String {
    fixed(value.as_f64(), places)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The heading and key of a stage's time: measured on silicon, and predicted anywhere else.
fn stage_time(report: &Report) -> (&'static str, &'static str) {
    match report.device.is_silicon() {
        true => ("eager us", "eager_block_us"),
        false => ("predicted_us", "predicted_us"),
    }
}

/// The reference against the taps: each one if that is all that the report holds, else the worst.
fn reference(report: &Report) -> Option<String> {
    let checks: &Map<String, Value> = report.results.get("cpu_reference_vs_golden")?.as_object()?;
    let tapped = checks
        .iter()
        .filter(|(key, check)| key.ends_with("_vs_golden") && check["max_abs"].is_number());
    let worst = tapped.clone().filter_map(|(_, check)| check["max_abs"].as_f64()).reduce(f64::max);
    if !report.rows.is_empty() {
        return Some(format!(
            "f64 reference against {} golden taps: max|d| {:.1e}",
            tapped.count(),
            worst?
        ));
    }
    let lines =
        checks.iter().filter(|(key, _)| !key.ends_with("_num_valid_keys")).map(|(key, check)| {
            let max_abs =
                check["max_abs"].as_f64().map_or("-".into(), |error| format!("{error:.1e}"));
            vec![key.clone(), figure(check.get("pcc").unwrap_or(check), 9), max_abs]
        });
    Some(table(&["f64 reference", "PCC", "max|d|"], lines))
}

/// One line for each variant, with its one or two blocks beside each other.
fn side_by_side(report: &Report) -> String {
    let (time_heading, time_key) = stage_time(report);
    let mut header = vec!["variant".to_owned()];
    header.extend(stages(&report.rows[0]).iter().map(|(key, _)| format!("{key}\nPCC / max|d|")));
    header.extend([format!("{time_heading}\nper block"), "status".into()]);
    let lines = report.rows.iter().map(|row| {
        let stages = stages(row);
        let scores = stages.iter().map(|(_, stage)| {
            let out = &stage["out_vs_fp32_golden"];
            format!("{} / {}", figure(&out["pcc"], 7), figure(&out["max_abs"], 3))
        });
        let times: Vec<String> =
            stages.iter().map(|(_, stage)| figure(&stage[time_key], 0)).collect();
        let last = [times.join(" / "), row.status.to_string()];
        [name(row).to_owned()].into_iter().chain(scores).chain(last).collect()
    });
    table(&header, lines)
}

fn detailed_rows(report: &Report) -> Vec<&Row> {
    let rows: Vec<&Row> = report.rows.iter().filter(|row| row.status != Status::Illegal).collect();
    if rows.len() <= DETAILED_VARIANTS {
        return rows;
    }
    report.winner(&rows).into_iter().chain(rows).take(1).collect()
}

fn by_depth(report: &Report, row: &Row) -> String {
    let (time_heading, time_key) = stage_time(report);
    let lines = stages(row).into_iter().map(|(key, stage)| {
        let (out, added) = (&stage["out_vs_fp32_golden"], &stage["out_minus_in_vs_fp32_golden"]);
        vec![
            key.clone(),
            figure(&out["pcc"], 7),
            figure(&out["rel_l2"], 5),
            figure(&out["max_abs"], 3),
            figure(&added["pcc"], 7),
            figure(&added["rel_l2"], 5),
            figure(&stage[time_key], 0),
        ]
    });
    let header = [name(row), "out PCC", "rel_l2", "max|d|", "out-in PCC", "rel_l2", time_heading];
    table(&header, lines)
}

/// Only where there are several timesteps.
fn by_timestep(report: &Report) -> Option<String> {
    let mut lines = Vec::new();
    for row in &report.rows {
        let timesteps =
            row.detail.get("timesteps").map(list).filter(|timesteps| timesteps.len() > 1);
        lines.extend(timesteps.unwrap_or_default().iter().map(|at| {
            let accuracy = &at["accuracy"];
            let figures = [("pcc", 7), ("rel_l2", 5), ("max_abs", 3)]
                .map(|(key, places)| figure(&accuracy[key], places));
            [name(row).into(), text(&at["timestep"])].into_iter().chain(figures).collect()
        }));
    }
    (!lines.is_empty()).then(|| table(&["variant", "timestep", "PCC", "rel_l2", "max|d|"], lines))
}

fn summary(report: &Report, is_chain: bool) -> String {
    let judged = if is_chain { "final PCC" } else { "worst PCC" };
    let lines = report.rows.iter().map(|row| {
        vec![
            name(row).into(),
            fixed(row.accuracy.pcc, 7),
            fixed(row.accuracy.rel_l2, 5),
            fixed(row.accuracy.gain, 4),
            cells::time(report, row),
            fixed(row.number("weight_MB"), 0),
            row.status.to_string(),
        ]
    });
    table(
        &["variant", judged, "rel_l2", "gain", cells::time_header(report), "weight_MB", "status"],
        lines,
    )
}

/// The fastest variant that passes the gate, and why any variant did not run.
fn conclusions(report: &Report) -> Vec<String> {
    let unrun =
        report.rows.iter().filter(|row| !matches!(row.status, Status::Ok | Status::Inaccurate));
    let mut lines: Vec<String> = unrun
        .map(|row| format!("{}: {}", name(row), row.error.as_deref().unwrap_or_default()))
        .collect();
    if report.device.computes() && !report.rows.is_empty() {
        lines.push(match report.winners().first() {
            Some(row) => format!(
                "Fastest accurate variant for {}: {} ({} {})",
                row.shape,
                name(row),
                cells::time_header(report),
                cells::time(report, row)
            ),
            None => "No variant passes the accuracy gate.".into(),
        });
    }
    lines.iter().map(|line| wrapped(line)).chain(cells::ties(report)).collect()
}

fn plan_findings(report: &Report, plan: &Value) -> Vec<String> {
    let mut counts: BTreeMap<String, BTreeMap<String, usize>> = BTreeMap::new();
    for matmul in list(&plan["sensitivity"]) {
        *counts
            .entry(text(&matmul["projection"]))
            .or_default()
            .entry(text(&matmul["planned"]))
            .or_default() += 1;
    }
    let mix = counts.into_iter().map(|(projection, settings)| {
        let settings: Vec<String> =
            settings.iter().map(|(setting, count)| format!("{count} x {setting}")).collect();
        vec![projection, settings.join(", ")]
    });
    let mut parts = vec![table(&["projection", "planned settings, and in how many blocks"], mix)];

    let ranking = list(&plan["ranking"]);
    let cut = ranking.iter().position(|saving| saving["taken"] != true).unwrap_or(ranking.len());
    let near_cut =
        (1..).zip(ranking).skip(cut.saturating_sub(SAVINGS_SHOWN)).take(2 * SAVINGS_SHOWN);
    let savings = near_cut.map(|(rank, saving)| {
        vec![
            format!("{rank}/{}", ranking.len()),
            format!("{} {}", text(&saving["stage"]), text(&saving["projection"])),
            text(&saving["to"]),
            figure(&saving["saved_us"], 2),
            format!("{:.1e}", saving["squared_error_per_us"].as_f64().unwrap_or_default()),
            if saving["taken"] == true { "yes" } else { "no" }.into(),
        ]
    });
    if !ranking.is_empty() {
        parts.push(table(
            &["rank", "matmul", "to", "predicted_us saved", "rel_l2^2 per us", "taken"],
            savings,
        ));
    }
    parts.push(plan_verdict(report, plan));
    parts
}

fn plan_verdict(report: &Report, plan: &Value) -> String {
    let Some(planned) = report.rows.first() else { return String::new() };
    if plan["met"] != true {
        return format!(
            "No mix meets the budget, so no sweep file was written.\nThe closest reached rel_l2 {} and PCC {}.",
            fixed(planned.accuracy.rel_l2, 5),
            fixed(planned.accuracy.pcc, 7),
        );
    }
    let Some(uniform) = report.rows.get(1) else {
        return "The plan is within the budget; no uniform variant is.".into();
    };
    let kind = if report.device.is_silicon() { "measured" } else { "predicted" };
    let share = report
        .time_us(planned)
        .zip(report.time_us(uniform))
        .map(|(plan, uniform)| 100.0 * plan / uniform);
    let share = fixed(share, 1);
    format!(
        "The plan takes {share}% of the {kind} time of the best uniform variant within the budget."
    )
}
