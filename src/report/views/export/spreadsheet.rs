//! CSV with a line for each case and a column for each key.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::report::provenance::time_basis;
use crate::report::{Report, Row};

/// Lines of cells under named columns, which stand in order of first use.
#[derive(Default)]
pub struct Sheet {
    columns: Vec<String>,
    places: HashMap<String, usize>,
    lines: Vec<Vec<String>>,
}

impl Sheet {
    pub fn with_columns(names: &[&str]) -> Self {
        let mut sheet = Self::default();
        names.iter().for_each(|name| _ = sheet.place(name));
        sheet
    }

    pub fn start_line(&mut self) {
        self.lines.push(Vec::new());
    }

    /// Fills a cell of the current line. An object's keys become columns such as `config.grid`.
    pub fn set(&mut self, column: &str, value: &Value) {
        let cell = match value {
            Value::Object(keys) => {
                let prefix = if column.is_empty() { String::new() } else { format!("{column}.") };
                return keys
                    .iter()
                    .for_each(|(key, value)| self.set(&format!("{prefix}{key}"), value));
            }
            Value::Null => String::new(),
            Value::String(text) => inert(text),
            other => other.to_string(),
        };
        let place = self.place(column);
        if let Some(line) = self.lines.last_mut() {
            line.resize(line.len().max(place + 1), String::new());
            line[place] = cell;
        }
    }

    pub fn into_csv(self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.columns.iter().map(|name| inert(name)))?;
        for mut line in self.lines {
            line.resize(self.columns.len(), String::new());
            writer.write_record(line)?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    fn place(&mut self, column: &str) -> usize {
        if let Some(&place) = self.places.get(column) {
            return place;
        }
        self.places.insert(column.into(), self.columns.len());
        self.columns.push(column.into());
        self.columns.len() - 1
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula { format!("'{text}") } else { text.into() }
}

pub fn render(report: &Report, rows: &[&Row]) -> Result<String> {
    let winners: std::collections::HashSet<&str> =
        report.winners().iter().map(|row| &*row.id).collect();
    let mut sheet =
        Sheet::with_columns(&["id", "status", "winner", "source", "time_basis", "made_up"]);
    let about = json!({
        "source": report.device.label(),
        "time_basis": time_basis(report),
        "made_up": report.made_up.join(" "),
    });
    for row in rows {
        sheet.start_line();
        sheet.set("", &json!(row));
        sheet.set("", &about);
        sheet.set("winner", &winners.contains(&*row.id).into());
    }
    sheet.into_csv()
}
