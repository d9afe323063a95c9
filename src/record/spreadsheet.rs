//! CSV whose columns are the keys of JSON objects.

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::Value;

/// Writes a line for each object. After the `leading` columns, the rest stand in order of first
/// use, and nested keys get names such as `config.grid`.
pub fn write(leading: &[&str], objects: impl IntoIterator<Item = Value>) -> Result<String> {
    let mut columns: IndexSet<String> = leading.iter().map(|&name| name.into()).collect();
    let mut lines = Vec::new();
    for object in objects {
        let mut line = Vec::new();
        fill(&mut line, &mut columns, String::new(), object);
        lines.push(line);
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|name| not_a_formula(name.clone())))?;
    for mut line in lines {
        line.resize(columns.len(), String::new());
        writer.write_record(line)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn fill(line: &mut Vec<String>, columns: &mut IndexSet<String>, column: String, value: Value) {
    let cell = match value {
        Value::Object(keys) => {
            for (key, value) in keys {
                let name = if column.is_empty() { key } else { format!("{column}.{key}") };
                fill(line, columns, name, value);
            }
            return;
        }
        Value::Null => String::new(),
        Value::String(text) => not_a_formula(text),
        other => other.to_string(),
    };
    let (place, _) = columns.insert_full(column);
    line.resize(line.len().max(place + 1), String::new());
    line[place] = cell;
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn not_a_formula(text: String) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula { format!("'{text}") } else { text }
}
