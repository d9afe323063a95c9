//! Reading cases from JSON Lines.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

/// Parses each line of `text` that is not blank. An error gives the line's number in `path`.
pub fn parse_lines<T>(
    text: &str,
    path: &Path,
    parse: impl Fn(&Value) -> Result<T>,
) -> Result<Vec<T>> {
    let source = if path == Path::new("-") { Path::new("standard input") } else { path };
    let lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
    lines
        .map(|(index, line)| {
            serde_json::from_str(line)
                .map_err(not_json)
                .and_then(|json| parse(&json))
                .with_context(|| format!("{}, line {}", source.display(), index + 1))
        })
        .collect()
}

/// serde_json's own position would always say line 1.
fn not_json(error: serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    anyhow!("not valid JSON at column {}: {cause}", error.column())
}
