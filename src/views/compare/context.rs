//! What a comparison says about the runs as wholes: how they differ, and what the new one lacks.

use serde_json::{Map, Value};

use crate::record::command::flag_of;
use crate::record::{Keys, Kind, Report, Row, fields};
use crate::views::merge::DEVICE_FACTS;

/// These flags choose cases or files, and leave a case's result alone.
const HARMLESS: [&str; 9] = [
    "out",
    "resume",
    "shard",
    "only",
    "skip",
    "save_outputs",
    "backend",
    "device_log",
    "lock_wait",
];

/// Returns what the new run failed to measure. Losing a figure in a few cases is only a note.
pub(super) fn lacks(
    new: &Report,
    common: &[(&Row, &Row)],
    with_times: bool,
    notes: &mut Vec<String>,
) -> Vec<String> {
    let mut lacks = Vec::new();
    if !new.run.complete && new.kind != Kind::Run {
        lacks.push(format!("unfinished ({} of {} cases)", new.rows.len(), new.run.cases));
    }
    let ran: Vec<_> = common.iter().filter(|(a, b)| a.has_run() && b.has_run()).collect();
    let has_time = |row: &Row| {
        let parts = row.keys.stage_times().into_iter().map(|(_, times)| times);
        let mut times = parts.chain([row.times.clone()]);
        row.keys.profiled_us().is_some()
            || times.any(|times| times.ranking_us(new.is_measured()) > Some(0.0))
    };
    let has_no_times = with_times
        && ran.iter().any(|(_, row)| !row.keys.is_baseline())
        && !ran.iter().any(|(_, row)| has_time(row));
    if has_no_times {
        lacks.push("no times".into());
    }
    let with_times = with_times && !has_no_times;
    // The Python DiT script, whose reports name no sweep, never traces.
    let with_traces = with_times
        && new.kind != Kind::Advise
        && !(new.kind == Kind::DitBlock && new.run.sweep.is_empty());
    let is_scored: &dyn Fn(&Row) -> bool = &|row| row.accuracy.is_scored();
    let figures = [
        ("accuracy not checked", is_scored),
        ("no time", &|row: &Row| with_times && has_time(row)),
        ("trace lost", &|row: &Row| with_traces && row.times.trace_us.is_some()),
    ];
    for (loss, has) in figures {
        let had = ran.iter().filter(|(old, _)| has(old)).count();
        let lost = ran.iter().filter(|(old, new)| has(old) && !has(new)).count();
        let list = if 2 * lost >= had { &mut lacks } else { &mut *notes };
        list.extend((lost > 0).then(|| format!("{loss} in {lost} of {had} cases")));
    }
    if !ran.is_empty() && !ran.iter().any(|(a, b)| is_scored(a) || is_scored(b)) {
        notes.push("neither run checked accuracy".into());
    }
    lacks
}

/// Returns what else differs between the runs, and may explain a change.
pub(super) fn differences(old: &Report, new: &Report, common: &[(&Row, &Row)]) -> Vec<String> {
    let (mut notes, now) = (Vec::new(), facts(new));
    for (name, was) in &facts(old) {
        match (was, now.get(name).unwrap_or(was)) {
            (Value::Object(was), Value::Object(now)) => {
                let added = now.keys().filter(|key| !was.contains_key(*key));
                for key in was.keys().chain(added) {
                    let [was, now] = [was, now].map(|all| all.get(key).unwrap_or(&Value::Null));
                    notes.extend(differs(&format!("{name}: {key}"), was, now));
                }
            }
            (was, now) => notes.extend(differs(name, was, now)),
        }
    }
    let slowed = common.iter().filter_map(|(old, new)| lower_clock(old, new)).count();
    notes.extend((slowed > 0).then(|| format!("cases that ran at a lower clock: {slowed}")));
    for (side, report) in [("Old", old), ("New", new)] {
        notes.extend(report.shortfall().map(|note| format!("{side}: {note}")));
    }
    notes
}

fn differs(name: &str, was: &Value, now: &Value) -> Option<String> {
    let is_same = was == now || was.as_f64().is_some() && was.as_f64() == now.as_f64();
    (!is_same).then(|| format!("{name} differs: {was} -> {now}"))
}

fn facts(report: &Report) -> Map<String, Value> {
    let mut facts = fields(&report.device);
    facts.retain(|key, _| DEVICE_FACTS.contains(&key.as_str()));
    // A merged report names no board of its own if its shards ran on several.
    for part in report.env.get("merged_from").and_then(Value::as_array).into_iter().flatten() {
        let name =
            format!("board_id of shard {}/{}", part["shard"]["index"], part["shard"]["count"]);
        facts.insert(name, part["device"]["board_id"].clone());
    }
    facts.insert("made-up data".into(), report.made_up.clone().into());
    if !report.is_measured() && !report.run.card.is_empty() {
        facts.insert("the timing model".into(), report.run.card.clone().into());
    }
    let args = report.args.iter().filter(|(key, _)| !HARMLESS.contains(&key.as_str()));
    facts.extend(args.map(|(key, value)| (flag_of(key), value.clone())));
    facts
}

/// Describes the fall in a case's lowest clock, if there was one.
pub(super) fn lower_clock(old: &Row, new: &Row) -> Option<String> {
    let lowest = |row: &Row| row.on_card.min_aiclk_mhz.flatten();
    let (was, now) = (lowest(old)?, lowest(new)?);
    (now < was).then(|| format!(", at a lower clock: {was} -> {now} MHz"))
}
