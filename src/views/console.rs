//! Terminal output that survives a closed pipe, and the layout of its tables and prose.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{ContentArrangement, Table, presets};

/// No table is wider than this many columns.
pub const TABLE_WIDTH: u16 = 100;

/// Prints a line of data. A reader that has gone away, such as `head`, is not an error.
/// The line goes to stderr if stdout is one of the command's output files.
pub fn print(line: impl Display) -> Result<()> {
    if crate::output::takes_stdout() {
        log::info!("{line}");
        return Ok(());
    }
    match writeln!(io::stdout().lock(), "{}", as_text(line)) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Spells out the characters with which a user's text could drive the terminal or reorder a line.
/// The spelling is that of JSON and Python, so their strings keep their values.
pub fn as_text(text: impl Display) -> String {
    let mut spelt = String::new();
    for character in text.to_string().chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || character.is_control() && !matches!(character, '\n' | '\t') {
            spelt += &format!("\\u{:04x}", character as u32);
        } else {
            spelt.push(character);
        }
    }
    spelt
}

/// Lays out a compact table, wrapping cells where it would exceed [`TABLE_WIDTH`].
pub fn table<H: Display>(header: &[H], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_style(comfy_table::TableComponent::HeaderLines, '-')
        .set_style(comfy_table::TableComponent::MiddleHeaderIntersections, ' ')
        .set_style(comfy_table::TableComponent::VerticalLines, ' ')
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(TABLE_WIDTH)
        .set_header(header.iter().map(as_text));
    for row in rows {
        table.add_row(row.iter().map(|cell| as_text(cell.replace('\t', " "))));
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 0));
    });
    table.trim_fmt()
}

/// Breaks a line of prose at spaces so that it fits [`TABLE_WIDTH`].
pub fn wrapped(text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in as_text(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.is_empty() => *line += word,
            Some(line) if line.chars().count() + word.chars().count() < TABLE_WIDTH.into() => {
                *line += &format!(" {word}")
            }
            _ => lines.push(format!("  {word}")),
        }
    }
    lines.join("\n")
}
