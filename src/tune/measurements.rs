//! Reading measured times for `calibrate`, from JSON Lines or from reports.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::backend::device::Memory;
use crate::hardware::{Grid, Matmul};
use crate::record::{Kind, Report, store};
use crate::{case_keys, program, text};

/// Each case in the file with its time in microseconds.
pub fn read(path: &Path) -> Result<Vec<(crate::hardware::MatmulCase, f64)>> {
    let released =
        |(case, us): (Matmul, f64)| Ok((case.try_into().map_err(anyhow::Error::msg)?, us));
    read_with_dram_grid(path)?.0.into_iter().map(released).collect()
}

type Times = Vec<(Matmul, f64)>;

/// A report also says which DRAM banks its card had.
pub(crate) fn read_with_dram_grid(path: &Path) -> Result<(Times, Option<Grid>)> {
    let mut dram_grid = None;
    let source = text::read(path, text::MAX_DATA_BYTES)?;
    let timed = match serde_json::from_str::<Value>(&source) {
        Ok(json) if json.get("rows").or(json.get("schema_version")).is_some() => {
            let report = store::from_file_json(path, json)?;
            let banks = report.device.facts.get("dram_grid_size");
            dram_grid = banks.and_then(|grid| serde_json::from_value(grid.clone()).ok());
            from_report(&report)
                .with_context(|| format!("cannot calibrate from {}", path.display()))?
        }
        _ => program::parse_lines(&source, path, from_line)?,
    };
    ensure!(!timed.is_empty(), "{} holds no measured time", path.display());
    Ok((timed, dram_grid))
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
    let memory = report.flag("memory");
    ensure!(memory != Some(Memory::L1), "its tensors were in L1, and the model is of DRAM");
    (report.rows.iter())
        .filter(|row| row.has_run())
        .filter_map(|row| Some((row, row.times.trace_us?)))
        .map(|(row, us)| {
            Ok((report.matmul(row)?, plausible(us).with_context(|| format!("case {}", row.id))?))
        })
        .collect()
}
