//! Reading the reports of `mb1_prefill_matmul.py` and `mb2_bfp8_dit_block.py` as our own.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::row_parts::{blocks, taps};
use crate::hardware::{
    BackendKind, DeviceKind, Grid, MAX_GRID_SIDE, MatmulCase, P150_GRID, Platform,
};
use crate::report::{Kind, Report, Row, Run, SCHEMA_VERSION, Status, Times, fields, store};
use crate::text;
use crate::workload::matmul::{Problem, case_id, shape_key};

/// Reads a report of ours or of either script.
pub fn load_any(path: &Path) -> Result<Report> {
    let source = text::read(path, text::MAX_DATA_BYTES)?;
    let json =
        text::python_json(&source).with_context(|| format!("{} is not JSON", path.display()))?;
    drop(source);
    let unreadable = || format!("{} is not a readable report", path.display());
    let report = match json.get("schema_version") {
        Some(_) => store::from_file_json(path, json)?,
        None => convert(&json).with_context(unreadable)?,
    };
    let is_grid = report.device.grid.iter().all(|side| (1..=MAX_GRID_SIDE).contains(side));
    ensure!(is_grid, "{}: each side of its grid must be from 1 to {MAX_GRID_SIDE}", unreadable());
    Ok(report)
}

fn convert(json: &Value) -> Result<Report> {
    let grids = ["compute_with_storage_grid_size", "compute_grid", "grid"];
    let mut grids = grids.iter().flat_map(|key| [&json["device"][key], &json["env"][key]]);
    let grid = grids.find_map(grid_in).unwrap_or(P150_GRID);
    let mut results = object(json.get("results").unwrap_or(json));
    let is_variant = |key: &String| key.starts_with("variant_");

    let (kind, script, mut rows): (_, _, Vec<Row>) = if let Some(rows) = json["rows"].as_array() {
        results.clear();
        let convert =
            |(index, row)| matmul_row(row, grid).with_context(|| format!("row {}", index + 1));
        let rows = rows.iter().enumerate().map(convert).collect::<Result<_>>()?;
        (Kind::PrefillMatmul, "mb1_prefill_matmul.py", rows)
    } else if results.keys().any(|key| is_variant(key) || key == "cpu_reference_vs_golden") {
        let rows = results
            .iter()
            .filter(|(key, _)| is_variant(key))
            .map(dit_row)
            .collect::<Result<_>>()?;
        results.retain(|key, _| !is_variant(key));
        (Kind::DitBlock, "mb2_bfp8_dit_block.py", rows)
    } else {
        bail!("it has no `schema_version`, `rows` or `results`")
    };
    rows.iter_mut().enumerate().for_each(|(index, row)| row.index = index);

    let env = object(&json["env"]);
    let text_at =
        |keys: &[&str]| keys.iter().find_map(|key| env.get(*key)?.as_str().map(String::from));
    // The scripts always time what they run, so a report without times is not a card's.
    let is_timed = rows.iter().any(|row| row.times.measured_us().is_some());
    let has_scores = rows.iter().any(|row| row.accuracy.is_scored());
    let device = Platform {
        kind: Some(if is_timed || !has_scores {
            DeviceKind::Silicon
        } else {
            DeviceKind::Simulator
        }),
        grid,
        ttnn_version: text_at(&["ttnn_version"]),
        board_id: None,
        facts: Map::new(),
    };
    let started = text_at(&["timestamp", "time", "date"]).unwrap_or_default();
    let run = Run {
        started,
        sweep_cases: rows.len(),
        cases: rows.len(),
        complete: true,
        ..Run::default()
    };
    let made_up: &[&str] = if kind == Kind::PrefillMatmul { &["weights", "inputs"] } else { &[] };
    Ok(Report {
        schema_version: SCHEMA_VERSION,
        kind,
        backend: BackendKind::Device,
        env,
        device,
        args: object(&json["args"]),
        run,
        made_up: made_up.iter().map(|&what| what.into()).collect(),
        notes: vec![format!("{script} wrote this report; it applies no accuracy gate.")],
        results,
        rows,
        wall_s: json["wall_s"].as_f64().unwrap_or(0.0),
    })
}

fn object(json: &Value) -> Map<String, Value> {
    json.as_object().cloned().unwrap_or_default()
}

/// A grid in any spelling: `[11, 10]`, `"11-10"`, `"(x=11,y=10)"` or `{"x": 11, "y": 10}`.
fn grid_in(json: &Value) -> Option<Grid> {
    let text = json.to_string();
    let numbers =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.collect::<Vec<usize>>().try_into().ok()
}

fn matmul_row(json: &Value, grid: Grid) -> Result<Row> {
    let text = |key: &str| json[key].as_str().with_context(|| format!("it has no `{key}`"));
    // A row that failed early has no config, and the id needs none.
    let mut keys = object(json);
    keys.extend(fields(serde_json::json!({ "family": "auto", "config": {}, "device_grid": grid })));
    let case = MatmulCase::from_json(&keys.into())?;
    let shape = shape_key(&Problem::new(text("group")?, text("name")?, [case.m, case.k, case.n]));

    let mut row = Row::planned(case_id(&shape, &case, text("variant")?), shape, json);
    row.set("device_grid", grid);
    row.detail.retain(|key, _| !["pcc", "trace_us", "eager_us", "error"].contains(&key.as_str()));
    row.times = Times::deserialize(json)?;
    row.accuracy.pcc = json["pcc"].as_f64();
    match json["error"].as_str() {
        // Only the trace failed.
        Some(error) if row.times.measured_us().is_some() => row.error = Some(error.into()),
        Some(error) => row.fail(status_of(error), error),
        None if json.get("pcc") == Some(&Value::Null) => row.fail(Status::Error, "pcc is NaN"),
        None => {}
    }
    Ok(row)
}

fn dit_row((id, json): (&String, &Value)) -> Result<Row> {
    // Not our own "blocks 0-1", whose total is a sum of medians.
    let mut row = Row::planned(id.clone(), "blocks 0-1, fastest sample".into(), json);
    row.detail.remove("error");
    let outputs = taps(&row).into_iter().filter(|(name, _)| name.ends_with(".out"));
    let outputs: Vec<_> = outputs.map(|(_, accuracy)| accuracy).collect();
    let worst =
        outputs.iter().min_by(|a, b| a.pcc.unwrap_or(-1.0).total_cmp(&b.pcc.unwrap_or(-1.0)));
    let Some(worst) = worst else {
        let error = json["error"].as_str().or(json.as_str());
        let error = error
            .with_context(|| format!("{id} has neither an error nor a block's pcc as a number"))?;
        row.fail(status_of(error), error);
        return Ok(row);
    };
    row.accuracy = worst.clone();
    row.times.eager_us = blocks(&row).iter().map(|(_, times)| times.eager_us).sum();
    if worst.pcc.is_none() {
        row.fail(Status::Error, "pcc is NaN");
    }
    Ok(row)
}

/// The scripts keep only the exception's text, in which ttnn's refusals have these marks.
fn status_of(error: &str) -> Status {
    let marks = ["TT_FATAL", "TT_THROW", "circular buffers", "L1 size"];
    if marks.iter().any(|mark| error.contains(mark)) { Status::Illegal } else { Status::Error }
}
