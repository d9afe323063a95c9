//! Reading measured times for `calibrate`, from JSON Lines or from reports.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::backend::device::Interleaving;
use crate::case_keys::KeyCheck;
use crate::hardware::{Grid, Matmul};
use crate::ops::matmul::calibrate::Measurement;
use crate::ops::matmul::parse_lines;
use crate::record::profiler::{
    OperationCall, Profile, ProfiledMatmul, ProfiledOperation, Selection, is_profile,
};
use crate::record::{Keys, Kind, Report, store};
use crate::text;
use crate::workload::op::{StatedCall, TimedCall};

/// A fit takes no more matmuls than this from a profile, and as many other calls, the heaviest first.
const MOST_PROFILED: usize = 1000;

#[derive(Default)]
pub struct Measured {
    /// Each case comes with its time in microseconds.
    pub times: Vec<(Matmul, f64)>,
    /// These are the times of other operations.
    calls: Vec<TimedCall>,
    /// A report also says which DRAM banks its card had.
    dram_grid: Option<Grid>,
}

/// The matmuls and the other operations have separate constants, and are fitted apart.
pub struct Legal {
    pub matmuls: Vec<Measurement>,
    pub calls: Vec<TimedCall>,
    /// These are the DRAM banks of their card, if any file says.
    pub dram_grid: Option<Grid>,
}

/// Returns the legal cases of all the files.
pub fn read_legal(paths: &[PathBuf], selection: &Selection) -> Result<Legal> {
    let (mut rows, mut all_calls, mut all_banks) = (Vec::new(), Vec::new(), None);
    for path in paths {
        let Measured { times, calls, dram_grid } =
            if is_profile(path) { from_profile(path, selection)? } else { read_file(path)? };
        all_calls.extend(calls);
        let path = path.display();
        all_banks = all_banks.or(dram_grid);
        ensure!(
            dram_grid.is_none() || dram_grid == all_banks,
            "{path} is from a card with other DRAM banks than the reports before it"
        );
        let mut refusals = Vec::new();
        let legal = |(case, us)| Measurement::of(case, us).map_err(|rule| refusals.push(rule)).ok();
        rows.extend(times.into_iter().filter_map(legal));
        if let (count, Some(first)) = (refusals.len(), refusals.first()) {
            log::info!("{path}: left out {count} illegal cases; the first: {first}");
        }
    }
    ensure!(rows.len() + all_calls.len() > 0, "no legal case is left to fit");
    Ok(Legal { matmuls: rows, calls: all_calls, dram_grid: all_banks })
}

pub fn read_file(path: &Path) -> Result<Measured> {
    let mut measured = Measured::default();
    let source = text::read(path, text::MAX_DATA_BYTES)?;
    let cases = match serde_json::from_str::<Value>(&source) {
        Ok(json) if json.get("rows").or(json.get("schema_version")).is_some() => {
            let report = store::from_file_json(path, json)?;
            let banks = report.device.facts.get("dram_grid_size");
            measured.dram_grid = banks.and_then(|grid| serde_json::from_value(grid.clone()).ok());
            from_report(&report)
                .with_context(|| format!("cannot calibrate from {}", path.display()))?
        }
        _ => {
            let check = KeyCheck::default();
            parse_lines(&source, path, |json| from_line(json, &check))?
        }
    };
    ensure!(!cases.is_empty(), "{} holds no measured time", path.display());
    for (case, us) in cases {
        match case {
            Case::Matmul(case) => measured.times.push((case, us)),
            Case::Other(call, source) => measured.calls.push(call.timed(us, source)),
        }
    }
    Ok(measured)
}

/// Each distinct call counts once, with the mean of its times. One with stale shapes does not count.
fn from_profile(path: &Path, selection: &Selection) -> Result<Measured> {
    let Profile { matmuls, others, is_predicted, notes, .. } = Profile::read(path, selection)?;
    let path = path.display();
    ensure!(!is_predicted, "cannot calibrate from {path}: its times are predicted, not measured");
    notes.iter().for_each(|note| log::info!("{path}: {note}"));
    let timed = |matmul: &ProfiledMatmul| {
        Some((matmul.case.filter(|_| matmul.obstacle.is_none())?, matmul.calls.tally.mean_us()))
    };
    let timed_call = |other: &ProfiledOperation| {
        let OperationCall { op, types, grid } = other.certain_call()?.clone();
        let (us, source) = (plausible(other.tally.mean_us()).ok()?, Some(path.to_string()));
        Some(TimedCall { op, types, grid, dram_banks: None, us, source })
    };
    let times: Vec<_> = matmuls.iter().filter_map(timed).take(MOST_PROFILED).collect();
    let calls: Vec<_> = others.iter().filter_map(timed_call).take(MOST_PROFILED).collect();
    ensure!(times.len() + calls.len() > 0, "{path} holds no call that is modelled");
    for (kind, taken, all) in
        [("matmuls", times.len(), matmuls.len()), ("other calls", calls.len(), others.len())]
    {
        if taken < all {
            log::info!(
                "{path}: took the heaviest {taken} modelled {kind} of {all}; `advise` lists them all"
            );
        }
    }
    Ok(Measured { times, calls, dram_grid: None })
}

enum Case {
    Matmul(Matmul),
    /// A line may name its `source`.
    Other(StatedCall, Option<String>),
}

fn from_line(json: &Value, check: &KeyCheck) -> Result<(Case, f64)> {
    let source = json.get("source").map(Value::to_string);
    let case = match StatedCall::is_stated(json) {
        true => Case::Other(StatedCall::read(json, check)?.0, source),
        false => Case::Matmul(check.read_matmul(json)?.0),
    };
    let us = json.get("measured_us").and_then(Value::as_f64);
    Ok((case, plausible(us.context("it has no number in `measured_us`")?)?))
}

fn plausible(us: f64) -> Result<f64> {
    ensure!((1e-3..=1e12).contains(&us), "{us} is not a time in microseconds");
    Ok(us)
}

/// Eager times are left out, since the host's dispatch often decides them.
fn from_report(report: &Report) -> Result<Vec<(Case, f64)>> {
    ensure!(
        report.device.is_silicon(),
        "it comes from the {}, and only a real card's times are measured",
        report.device.label()
    );
    ensure!(
        matches!(report.kind, Kind::PrefillMatmul | Kind::Tune | Kind::Op),
        "it is a {} report; use one from prefill-matmul, tune or op",
        report.kind
    );
    let is_unplaced = |row| report.matmul(row).is_ok_and(|case| case.memory == Default::default());
    ensure!(
        report.flag("memory") != Some(Interleaving::L1) || !report.rows.iter().all(is_unplaced),
        "its tensors were in L1, and its rows do not say so; run the sweep again"
    );
    (report.rows.iter())
        .filter(|row| row.has_run())
        .filter_map(|row| Some((row, row.times.trace_us?)))
        .map(|(row, us)| {
            let case = if report.kind == Kind::Op {
                let mut line = row.keys.settings();
                line["device_grid"] = json!(report.device.grid);
                line["head_parallel"] = json!(true);
                Case::Other(StatedCall::read(&line, &KeyCheck::default())?.0, None)
            } else {
                Case::Matmul(report.matmul(row)?)
            };
            Ok((case, plausible(us).with_context(|| format!("case {}", row.id))?))
        })
        .collect()
}
