//! Joining the shards of one sweep into the report that an unsplit run would have written.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use crate::record::command::without_flags;
use crate::record::store::NamedReport;
use crate::record::{Kind, Report, Results, Row, fields};
use crate::sweep::file::distinct;

/// One message spells out this many ids or shards.
const NAMED: usize = 8;

/// These keys of a report's `device` tell one card, or one build of ttnn, from another.
pub(super) const DEVICE_FACTS: [&str; 7] = [
    "board_id",
    "arch",
    "firmware_version",
    "ttnn_version",
    "ttnn_directory",
    "ttnn_build_id",
    "tt_settings",
];

pub struct Merged {
    pub report: Report,
    /// These are the gaps, the duplicates, and whatever would have failed the unsplit run.
    pub failures: Vec<String>,
    /// These are the differences between the cards that ran the parts.
    pub mixed_cards: Vec<String>,
}

pub fn merge(mut parts: Vec<NamedReport>) -> Result<Merged> {
    // The result must not depend on the order in which a shell lists the files.
    parts.sort_by_key(|(_, report)| report.run.shard.map(|shard| (shard.index, shard.count)));
    for (name, report) in &parts {
        ensure!(report.kind != Kind::Run, "{name} is the run of a program, and no part of a sweep");
        ensure!(
            !report.run.sweep.is_empty(),
            "{name} is a Python script's report, and no part of a sweep"
        );
    }
    let first = parts.first().context("there is no report to merge")?;
    parts.iter().try_for_each(|part| ensure_same_sweep(first, part))?;
    let mixed_cards = mixed_cards(&parts);
    let (rows, duplicates) = distinct_rows(&parts);
    let gaps = gaps(&parts, &rows);

    let mut report = Report { rows, ..first.1.clone() };
    let mut results = fields(&report.results);
    for (_, part) in &parts[1..] {
        report.wall_s += part.wall_s;
        report.run.started = report.run.started.min(part.run.started.clone());
        add_results(&mut results, &fields(&part.results));
        if part.device.board_id != report.device.board_id {
            report.device.board_id = None;
        }
    }
    report.results = report.kind.read_results(results);
    report.made_up = distinct(parts.iter().flat_map(|(_, part)| part.made_up.clone()));
    report.notes = distinct(parts.iter().flat_map(|(_, part)| part.notes.clone()));
    report.notes.extend(mixed_cards.iter().cloned());
    report.env.insert("merged_from".into(), parts.iter().map(machine_of).collect());
    if let Some(shard) = report.args.get_mut("shard") {
        *shard = Value::Null;
    }
    let run = &mut report.run;
    (run.shard, run.cases, run.complete) = (None, run.sweep_cases, gaps.is_empty());
    run.command = without_flags(&run.command, &["--shard"]);
    let failures = [gaps, duplicates, failed_checks(&report)].concat();
    Ok(Merged { report, failures, mixed_cards })
}

/// Says why the unsplit run would exit 1, with a line for each cause. `scripts/nightly.sh` reads these lines.
fn failed_checks(report: &Report) -> Vec<String> {
    let failed = report.rows.iter().filter(|row| report.is_failed_by(row));
    let cases = failed.map(|row| format!("case {}", row.id));
    // A missing part may hold a shape's only `ok` case.
    let shapes = report.unmet_shapes().into_iter().filter(|_| report.run.complete);
    let shapes = shapes.map(|shape| format!("no case of {shape} is ok"));
    let missed = match &*report.results {
        Results::Dit(results) => {
            results.reference.iter().flat_map(|own| own.mismatches()).collect()
        }
        _ => Vec::new(),
    };
    let taps = (!missed.is_empty())
        .then(|| format!("the reference does NOT match the golden taps {}", first_few(missed)));
    cases.chain(shapes).chain(taps).map(|cause| format!("failed: {cause}")).collect()
}

fn ensure_same_sweep((first_name, first): &NamedReport, (name, other): &NamedReport) -> Result<()> {
    for ((what, ours), (_, theirs)) in first.run_facts().into_iter().zip(other.run_facts()) {
        ensure!(
            ours == theirs,
            "cannot merge {first_name} with {name}: each has another {what} ({ours} and {theirs})"
        );
    }
    Ok(())
}

/// Several cards are what sharding is for, so these are named but not refused.
fn mixed_cards(parts: &[NamedReport]) -> Vec<String> {
    let devices: Vec<Value> = parts.iter().map(|(_, report)| json!(report.device)).collect();
    let difference = |key: &str| {
        let mut files: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for ((name, _), device) in parts.iter().zip(&devices) {
            files.entry(device[key].to_string()).or_default().push(name);
        }
        let values = files.iter().map(|(value, names)| format!("{value} in {}", names.join(", ")));
        let values = values.collect::<Vec<_>>().join("; ");
        (files.len() > 1).then(|| format!("mixed cards: {key} is {values}"))
    };
    DEVICE_FACTS.into_iter().filter_map(difference).collect()
}

/// Keeps each case once, in the sweep's order. Of two results, the first that is not a fault is kept.
fn distinct_rows(parts: &[NamedReport]) -> (Vec<Row>, Vec<String>) {
    let mut kept: HashMap<&str, (usize, &Row)> = HashMap::new();
    let mut repeated: BTreeMap<(usize, usize), Vec<String>> = BTreeMap::new();
    for (place, (_, report)) in parts.iter().enumerate() {
        for row in &report.rows {
            let Some(earlier) = kept.get_mut(row.id.as_str()) else {
                kept.insert(&row.id, (place, row));
                continue;
            };
            repeated.entry((earlier.0, place)).or_default().push(row.id.clone());
            if earlier.1.status.is_fault() && !row.status.is_fault() {
                *earlier = (place, row);
            }
        }
    }
    let mut rows: Vec<Row> = kept.into_values().map(|(_, row)| row.clone()).collect();
    rows.sort_by(|a, b| (a.index, &a.id).cmp(&(b.index, &b.id)));
    let duplicates = repeated.into_iter().map(|((first, second), ids)| {
        let (first, second, count) = (&parts[first].0, &parts[second].0, ids.len());
        format!("duplicate cases in {first} and {second}, kept once ({count}): {}", first_few(ids))
    });
    (rows, duplicates.collect())
}

fn gaps(parts: &[NamedReport], rows: &[Row]) -> Vec<String> {
    let total = parts.iter().map(|(_, report)| report.run.sweep_cases).max().unwrap_or(0);
    if rows.len() >= total {
        return Vec::new();
    }
    let mut ranges = Vec::new();
    let mut next = 0;
    for index in rows.iter().map(|row| row.index).chain([total]) {
        match index.saturating_sub(next) {
            0 => {}
            1 => ranges.push(next.to_string()),
            _ => ranges.push(format!("{next}-{}", index - 1)),
        }
        next = index.saturating_add(1);
    }
    let (missing, ranges) = (total - rows.len(), first_few(ranges));
    let mut gaps = vec![format!("gap: {missing} of {total} cases are missing (index {ranges})")];

    let shards = parts.iter().filter_map(|(_, report)| report.run.shard);
    let given: BTreeSet<_> = shards.map(|shard| (shard.count, shard.index)).collect();
    for count in given.iter().map(|&(count, _)| count).collect::<BTreeSet<_>>() {
        let absent = (1..=count).filter(|&index| !given.contains(&(count, index)));
        gaps.extend(
            absent.take(NAMED).map(|index| format!("gap: shard {index}/{count} is missing")),
        );
    }
    for (name, report) in parts.iter().filter(|(_, report)| report.rows.len() < report.run.cases) {
        let (held, planned) = (report.rows.len(), report.run.cases);
        gaps.push(format!(
            "gap: {name} has {held} of its {planned} cases; finish it with --resume"
        ));
    }
    gaps
}

fn first_few(mut items: Vec<String>) -> String {
    if items.len() > NAMED {
        items.splice(NAMED.., ["...".into()]);
    }
    items.join(", ")
}

fn add_results(kept: &mut Map<String, Value>, added: &Map<String, Value>) {
    for (key, value) in added {
        match (kept.entry(key).or_insert(Value::Null), value) {
            (Value::Object(kept), Value::Object(added)) => add_results(kept, added),
            (vacant @ Value::Null, _) => *vacant = value.clone(),
            _ => {}
        }
    }
}

/// The merged report keeps this about the machine behind each part.
fn machine_of((name, report): &NamedReport) -> Value {
    json!({
        "file": name,
        "shard": report.run.shard,
        "cases": report.rows.len(),
        "env": report.env,
        "device": report.device,
        "wall_s": report.wall_s,
    })
}
