//! Reading and writing a report's file.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Kind, Report, Row, SCHEMA_VERSION, fields, scripts};
use crate::hardware::MAX_GRID_SIDE;
use crate::{output, text};

/// Reads a report of ours or of a Python script. The report of a killed run gains the cases that
/// only its journal holds.
pub fn load(path: &Path) -> Result<Report> {
    let json = text::python_json(&text::read(path, text::MAX_DATA_BYTES)?);
    from_file_json(path, json.with_context(|| format!("{} is not JSON", path.display()))?)
}

/// This is a file's name and its report.
pub type NamedReport = (String, Report);

pub fn load_all(paths: &[PathBuf]) -> Result<Vec<NamedReport>> {
    paths.iter().map(|path| Ok((path.display().to_string(), load(path)?))).collect()
}

/// Does what [`load`] does, for a file that has been parsed already.
pub fn from_file_json(path: &Path, json: Value) -> Result<Report> {
    let mut report =
        from_json(json).with_context(|| format!("{} is not a readable report", path.display()))?;
    recover(path, &mut report)?;
    Ok(report)
}

pub fn from_json(json: Value) -> Result<Report> {
    let report = match json.get("schema_version") {
        None => scripts::read(&json)?,
        Some(version) if *version == SCHEMA_VERSION => read_ours(json)?,
        Some(version) => bail!(
            "its schema_version is {version}, and this gr00t-bench reads {SCHEMA_VERSION}; upgrade gr00t-bench"
        ),
    };
    let is_grid = report.device.grid.iter().all(|side| (1..=MAX_GRID_SIDE).contains(side));
    ensure!(is_grid, "each side of its grid must be from 1 to {MAX_GRID_SIDE}");
    Ok(report)
}

fn read_ours(mut json: Value) -> Result<Report> {
    let [results, listed] = ["results", "rows"].map(|key| json.get_mut(key).map(Value::take));
    let mut report: Report = serde_json::from_value(json)?;
    let mut results: Map<_, _> = results.map_or(Ok(Map::new()), serde_json::from_value)?;
    let kind = report.kind;
    let rows = match listed {
        Some(Value::Array(rows)) => rows,
        None if kind == Kind::DitBlock => {
            let rows: Map<_, _>;
            (rows, results) = results.into_iter().partition(|(key, value)| value["id"] == **key);
            rows.into_values().collect()
        }
        _ => bail!("it has no list of `rows`"),
    };
    let read = |(number, row)| Row::read(kind, row).with_context(|| format!("row {number}"));
    report.rows = (1..).zip(rows).map(read).collect::<Result<_>>()?;
    report.results = kind.read_results(results);
    Ok(report)
}

pub(super) fn journal_path(report_path: &Path) -> PathBuf {
    let mut name = report_path.as_os_str().to_owned();
    name.push(".journal");
    name.into()
}

/// A journal's first line ties it to one run.
pub(super) fn journal_heading<K>(report: &Report<K>) -> String {
    serde_json::json!({ "sweep": report.run.sweep, "started": report.run.started }).to_string()
}

/// Adds the rows of the journal beside `report_path`, if it belongs to this unfinished report.
fn recover(report_path: &Path, report: &mut Report) -> Result<()> {
    if report.run.complete {
        return Ok(());
    }
    let path = journal_path(report_path);
    output::reading(&path)?;
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let mut lines = bytes.split(|&byte| byte == b'\n');
    if lines.next().map(<[u8]>::trim_ascii_end) != Some(journal_heading(report).as_bytes()) {
        return Ok(());
    }
    let mut rows: HashMap<usize, Row> = report.rows.drain(..).map(|row| (row.index, row)).collect();
    // A kill or a full disk can cut the last line short; its case simply runs again.
    let read = |line| Row::read(report.kind, serde_json::from_slice(line).ok()?).ok();
    rows.extend(lines.filter_map(read).map(|row| (row.index, row)));
    report.rows = rows.into_values().collect();
    report.rows.sort_by_key(|row| row.index);
    Ok(())
}

/// The file's form borrows the rows, so that saving needs no copy of them.
#[derive(Serialize)]
struct File<'a, K> {
    #[serde(flatten)]
    header: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<Vec<&'a Row<K>>>,
}

/// Replaces the file in one step, with the rows in the sweep's order. A DiT's rows go into
/// `results` under their ids, where the Python script had them.
pub fn save<K: Serialize>(path: &Path, report: &Report<K>) -> Result<()> {
    let mut rows: Vec<&Row<K>> = report.rows.iter().collect();
    rows.sort_by_key(|row| row.index);
    let (mut header, mut results, mut rows) = (fields(report), fields(&report.results), Some(rows));
    for row in rows.take_if(|_| report.kind == Kind::DitBlock).unwrap_or_default() {
        results.insert(row.id.clone(), fields(row).into());
    }
    if !results.is_empty() || rows.is_none() {
        // Only `wall_s` comes after the results.
        header.shift_insert(header.len() - 1, "results".into(), results.into());
    }
    output::write_atomically_with(path, |file| {
        serde_json::to_writer_pretty(&mut *file, &File { header, rows })
            .map_err(std::io::Error::from)?;
        Ok(file.write_all(b"\n")?)
    })
}
