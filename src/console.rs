//! Terminal output that survives a closed pipe: data on stdout, notes on stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use comfy_table::{ContentArrangement, Table, presets};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// No table is wider than this many columns.
pub const TABLE_WIDTH: u16 = 100;

/// Prints a line of data. A reader that has gone away, such as `head`, is not an error.
/// The line goes to stderr if stdout is one of the command's output files.
pub fn print(line: impl Display) -> Result<()> {
    if crate::output::takes_stdout() {
        note(line);
        return Ok(());
    }
    match writeln!(io::stdout().lock(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints a line for the person watching. There is nowhere to report a failure to do so.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{line}");
}

/// Warns that something the user stated is not followed.
pub(crate) fn no_effect(what: impl Display, why: &str) {
    note(format_args!("warning: {what} has no effect {why}"));
}

/// Adds a bar below any others on a terminal, where it stays until it is dropped. `template` may
/// follow it with indicatif's keys.
pub(crate) fn progress_bar(total: usize, template: &str) -> ProgressBar {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    let style = ProgressStyle::with_template(&format!("{{bar:30}} {{pos}}/{{len}} {template}"));
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    BARS.add(ProgressBar::new(total as u64).with_style(style))
}

/// This shows the progress of one long task: as a bar on a terminal, and as lines in a log.
pub(crate) struct Steps {
    bar: ProgressBar,
    unit: &'static str,
    logged: Instant,
}

impl Steps {
    const LOG_INTERVAL: Duration = Duration::from_secs(5);

    pub fn new(label: &str, total: usize, unit: &'static str) -> Self {
        let bar = progress_bar(total, &format!("{unit}, {{eta}} left {{wide_msg}}"));
        let bar = bar.with_message(label.replace(char::is_control, " "));
        Self { bar, unit, logged: Instant::now() }
    }

    pub fn advance(&mut self) {
        self.bar.inc(1);
        let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
        if self.bar.is_hidden() && self.logged.elapsed() > Self::LOG_INTERVAL {
            note(format_args!("{}: {done}/{total} {}", self.bar.message(), self.unit));
            self.logged = Instant::now();
        }
    }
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
        .set_header(header.iter().map(ToString::to_string));
    for row in rows {
        // A name from a user's file must not drive the terminal.
        table.add_row(
            row.iter().map(|cell| cell.replace(|c: char| c.is_control() && c != '\n', " ")),
        );
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 0));
    });
    table.trim_fmt()
}

/// Breaks a line of prose at spaces so that it fits [`TABLE_WIDTH`].
pub fn wrapped(text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty())
    {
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
