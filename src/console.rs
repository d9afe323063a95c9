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

/// The progress of one long task: a bar on a terminal, and an occasional line in a log.
pub(crate) struct Steps {
    bar: ProgressBar,
    unit: &'static str,
    log_interval: Duration,
    logged: Instant,
}

impl Steps {
    /// The bar goes below any others, and stays until it is dropped.
    pub fn new(label: &str, total: usize, unit: &'static str) -> Self {
        static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
        let template = format!("{{bar:30}} {{pos}}/{{len}} {unit}, {{eta}} left {{wide_msg}}");
        let style = ProgressStyle::with_template(&template);
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = BARS.add(ProgressBar::new(total as u64).with_style(style));
        let steps =
            Self { bar, unit, log_interval: Duration::from_secs(5), logged: Instant::now() };
        steps.relabel(label);
        steps
    }

    /// A sweep's cases, of which `done` are resumed. It logs seldom, so that a short run leaves no line.
    pub fn of_cases(done: usize, total: usize) -> Self {
        let steps = Self { log_interval: Duration::from_secs(20), ..Self::new("", total, "cases") };
        steps.bar.set_position(done as u64);
        steps.bar.reset_eta();
        steps
    }

    pub fn relabel(&self, label: &str) {
        self.bar.set_message(label.replace(char::is_control, " "));
    }

    /// Prints a note above the bar.
    pub fn note(&self, line: impl Display) {
        self.bar.suspend(|| note(line));
    }

    pub fn advance(&mut self) {
        self.bar.inc(1);
        let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
        if self.bar.is_hidden() && self.logged.elapsed() > self.log_interval {
            note(format_args!("{done}/{total} {}: {}", self.unit, self.bar.message()));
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
