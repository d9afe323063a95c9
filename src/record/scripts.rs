//! Reading the reports of `mb1_prefill_matmul.py` and `mb2_bfp8_dit_block.py` as our own.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Keys, Kind, Lossless, MatmulKeys, Report, Row, Run, Status, Times};
use crate::hardware::{DeviceKind, Grid, P150_GRID, Platform};

pub(super) fn read(json: &Value) -> Result<Report> {
    let grids = ["compute_with_storage_grid_size", "compute_grid", "grid"];
    let mut grids = grids.iter().flat_map(|key| [&json["device"][key], &json["env"][key]]);
    let grid = grids.find_map(grid_in).unwrap_or(P150_GRID);
    let results = object(json.get("results").unwrap_or(json));
    let (variants, mut results): (Map<_, _>, Map<_, _>) =
        results.into_iter().partition(|(key, _)| key.starts_with("variant_"));

    let (kind, script, mut rows): (_, _, Vec<Row>) = if let Some(rows) = json["rows"].as_array() {
        results.clear();
        let read = |(number, row)| matmul_row(row, grid).with_context(|| format!("row {number}"));
        let rows = (1..).zip(rows).map(read).collect::<Result<_>>()?;
        (Kind::PrefillMatmul, "mb1_prefill_matmul.py", rows)
    } else if !variants.is_empty() || results.contains_key("cpu_reference_vs_golden") {
        let rows = variants.iter().map(dit_row).collect::<Result<_>>()?;
        (Kind::DitBlock, "mb2_bfp8_dit_block.py", rows)
    } else {
        bail!("it has no `schema_version`, `rows` or `results`")
    };
    rows.iter_mut().enumerate().for_each(|(index, row)| row.index = index);

    let in_env = |key: &str| json["env"][key].as_str().map(String::from);
    // The scripts always time what they run, so a report without times is not a card's.
    let is_timed = rows.iter().any(|row| row.times.measured_us().is_some());
    let is_simulated = !is_timed && rows.iter().any(|row| row.accuracy.is_scored());
    let made_up: &[&str] = if kind == Kind::PrefillMatmul { &["weights", "inputs"] } else { &[] };
    let device = Platform {
        kind: Some(if is_simulated { DeviceKind::Simulator } else { DeviceKind::Silicon }),
        grid,
        ttnn_version: in_env("ttnn_version"),
        board_id: None,
        facts: Map::new(),
    };
    let run = Run {
        started: ["timestamp", "time", "date"].into_iter().find_map(in_env).unwrap_or_default(),
        sweep_cases: rows.len(),
        cases: rows.len(),
        complete: true,
        ..Run::default()
    };
    Ok(Report {
        env: object(&json["env"]),
        args: object(&json["args"]),
        made_up: made_up.iter().map(|&what| what.into()).collect(),
        notes: vec![format!("{script} wrote this report; it applies no accuracy gate.")],
        wall_s: json["wall_s"].as_f64().unwrap_or(0.0),
        results: kind.read_results(results),
        rows,
        ..Report::new(kind, device, run)
    })
}

fn object(json: &Value) -> Map<String, Value> {
    json.as_object().cloned().unwrap_or_default()
}

/// Reads a grid in any spelling: `[11, 10]`, `"11-10"`, `"(x=11,y=10)"` or `{"x": 11, "y": 10}`.
fn grid_in(json: &Value) -> Option<Grid> {
    super::profiler::numbers(&json.to_string()).collect::<Vec<_>>().try_into().ok()
}

/// Makes a row whose own keys are all of the script's, except for those that every row has.
fn row_of(kind: Kind, id: String, shape: String, mut keys: Map<String, Value>) -> Row {
    keys.retain(|key, _| !["pcc", "trace_us", "eager_us", "error"].contains(&key.as_str()));
    Row::planned(id, shape, Lossless::read(keys, |keys| kind.read_keys(keys)))
}

fn matmul_row(json: &Value, grid: Grid) -> Result<Row> {
    let mut keys = object(json);
    keys.insert("device_grid".into(), json!(grid));
    let MatmulKeys { group, name, case, variant, .. } = MatmulKeys::deserialize(&keys)?;
    let case = case.matmul;
    let shape = format!("{group}/{name}/{}x{}x{}", case.m, case.k, case.n);
    let mut row = row_of(
        Kind::PrefillMatmul,
        super::case_id(&shape, &case, &variant, Default::default()),
        shape,
        keys,
    );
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
    // Our own totals add up medians. Another shape keeps `compare` from pairing them with this.
    let shape = "blocks 0-1, fastest sample".into();
    let mut row = row_of(Kind::DitBlock, id.clone(), shape, object(json));
    let outputs = row.keys.taps().into_iter().filter(|(name, _)| name.ends_with(".out"));
    let worst = outputs.min_by(|a, b| a.1.pcc.unwrap_or(-1.0).total_cmp(&b.1.pcc.unwrap_or(-1.0)));
    let Some((_, worst)) = worst else {
        let error = json["error"].as_str().or(json.as_str());
        let error = error
            .with_context(|| format!("{id} has neither an error nor a block's pcc as a number"))?;
        row.fail(status_of(error), error);
        return Ok(row);
    };
    row.accuracy = worst;
    row.times.eager_us = row.keys.stage_times().iter().map(|(_, times)| times.eager_us).sum();
    if row.accuracy.pcc.is_none() {
        row.fail(Status::Error, "pcc is NaN");
    }
    Ok(row)
}

/// The scripts keep only the exception's text, in which ttnn's refusals have these marks.
fn status_of(error: &str) -> Status {
    let marks = ["TT_FATAL", "TT_THROW", "circular buffers", "L1 size"];
    if marks.iter().any(|mark| error.contains(mark)) { Status::Illegal } else { Status::Error }
}
