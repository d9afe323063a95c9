//! A report's file: reading it, with whatever its journal adds, and writing it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Kind, Report, Row, SCHEMA_VERSION, journal};
pub use crate::output::{check_writable, write_atomically};
use crate::{output, text};

/// Reads a report. That of a killed run gains the cases that only its journal holds.
pub fn load(path: &Path) -> Result<Report> {
    let source = text::read(path, text::MAX_DATA_BYTES)?;
    let json =
        serde_json::from_str(&source).with_context(|| format!("{} is not JSON", path.display()))?;
    drop(source);
    from_file_json(path, json)
}

/// As [`load`], for a file that has been parsed already.
pub fn from_file_json(path: &Path, json: Value) -> Result<Report> {
    let mut report =
        from_json(json).with_context(|| format!("{} is not a readable report", path.display()))?;
    journal::recover(path, &mut report)?;
    Ok(report)
}

pub fn from_json(mut json: Value) -> Result<Report> {
    let Some(version) = json.get("schema_version") else { bail!("it has no `schema_version`") };
    ensure!(
        *version == SCHEMA_VERSION,
        "its schema_version is {version}, and this gr00t-bench reads {SCHEMA_VERSION}; upgrade gr00t-bench"
    );
    let listed = json.as_object_mut().and_then(|fields| fields.remove("rows"));
    let mut report: Report = serde_json::from_value(json)?;
    let rows = match listed {
        Some(Value::Array(rows)) => rows,
        None if report.kind == Kind::DitBlock => {
            let is_row = |(key, value): &(String, Value)| {
                value.get("id").and_then(Value::as_str) == Some(key)
            };
            let (rows, others): (Map<_, _>, _) =
                std::mem::take(&mut report.results).into_iter().partition(is_row);
            report.results = others;
            rows.into_iter().map(|(_, row)| row).collect()
        }
        _ => bail!("it has no list of `rows`"),
    };
    let parse =
        |(index, row)| serde_json::from_value(row).with_context(|| format!("row {}", index + 1));
    report.rows = rows.into_iter().enumerate().map(parse).collect::<Result<_>>()?;
    Ok(report)
}

/// The file's form, which borrows the rows so that saving needs no copy of them.
#[derive(Serialize)]
struct Stored<'a> {
    #[serde(flatten)]
    header: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<Vec<&'a Row>>,
}

/// Replaces the file in one step, with the rows in the sweep's order.
pub fn save(path: &Path, report: &Report) -> Result<()> {
    let mut rows: Vec<&Row> = report.rows.iter().collect();
    rows.sort_by_key(|row| row.index);
    let mut header = super::fields(report);
    let rows = if report.kind == Kind::DitBlock {
        let mut results = report.results.clone();
        results.extend(
            rows.into_iter().map(|row| (row.id.clone(), Value::Object(super::fields(row)))),
        );
        header.insert("results".into(), results.into());
        None
    } else {
        Some(rows)
    };
    output::write_atomically_with(path, |file| {
        serde_json::to_writer_pretty(&mut *file, &Stored { header, rows })
            .map_err(std::io::Error::from)?;
        Ok(file.write_all(b"\n")?)
    })
}
