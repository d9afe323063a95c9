//! Reading measured times for `calibrate`, from JSON Lines or from reports.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::backend::device::Memory;
#[allow(deprecated)]
pub use crate::compat::jobs::read_measurements as read;
use crate::hardware::{Grid, Matmul};
use crate::ops::matmul::calibrate::Measurement;
use crate::ops::matmul::parse_lines;
use crate::record::{Kind, Report, store};
use crate::{case_keys, console, text};

pub(crate) struct Measured {
    /// Each case comes with its time in microseconds.
    pub times: Vec<(Matmul, f64)>,
    /// A report also says which DRAM banks its card had.
    dram_grid: Option<Grid>,
}

/// Returns the legal cases of all the files, and the DRAM banks of their card if any file says.
pub(crate) fn read_legal(paths: &[PathBuf]) -> Result<(Vec<Measurement>, Option<Grid>)> {
    let (mut rows, mut all_banks) = (Vec::new(), None);
    for path in paths {
        let Measured { times, dram_grid } = read_file(path)?;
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
            console::note(format_args!(
                "{path}: left out {count} illegal cases; the first: {first}"
            ));
        }
    }
    ensure!(!rows.is_empty(), "no legal case is left to fit");
    Ok((rows, all_banks))
}

pub(crate) fn read_file(path: &Path) -> Result<Measured> {
    let mut dram_grid = None;
    let source = text::read(path, text::MAX_DATA_BYTES)?;
    let times = match serde_json::from_str::<Value>(&source) {
        Ok(json) if json.get("rows").or(json.get("schema_version")).is_some() => {
            let report = store::from_file_json(path, json)?;
            let banks = report.device.facts.get("dram_grid_size");
            dram_grid = banks.and_then(|grid| serde_json::from_value(grid.clone()).ok());
            from_report(&report)
                .with_context(|| format!("cannot calibrate from {}", path.display()))?
        }
        _ => parse_lines(&source, path, from_line)?,
    };
    ensure!(!times.is_empty(), "{} holds no measured time", path.display());
    Ok(Measured { times, dram_grid })
}

fn from_line(json: &Value) -> Result<(Matmul, f64)> {
    let (case, _) = case_keys::read_matmul(json)?;
    let us = json.get("measured_us").and_then(Value::as_f64);
    Ok((case, plausible(us.context("it has no number in `measured_us`")?)?))
}

fn plausible(us: f64) -> Result<f64> {
    ensure!((1e-3..=1e12).contains(&us), "{us} is not a time in microseconds");
    Ok(us)
}

/// Eager times are left out, since the host's dispatch often decides them.
fn from_report(report: &Report) -> Result<Vec<(Matmul, f64)>> {
    ensure!(
        report.device.is_silicon(),
        "it comes from the {}, and only a real card's times are measured",
        report.device.label()
    );
    ensure!(
        matches!(report.kind, Kind::PrefillMatmul | Kind::Tune),
        "it is a {} report; use one from prefill-matmul or tune",
        report.kind
    );
    let is_unplaced = |row| report.matmul(row).is_ok_and(|case| case.memory == Default::default());
    ensure!(
        report.flag("memory") != Some(Memory::L1) || !report.rows.iter().all(is_unplaced),
        "its tensors were in L1, and its rows do not say so; run the sweep again"
    );
    (report.rows.iter())
        .filter(|row| row.has_run())
        .filter_map(|row| Some((row, row.times.trace_us?)))
        .map(|(row, us)| {
            let case = report.matmul(row)?;
            Ok((case, plausible(us).with_context(|| format!("case {}", row.id))?))
        })
        .collect()
}
