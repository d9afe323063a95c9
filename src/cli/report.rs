//! `gr00t-bench report`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::file_kinds;
use super::outcome::Outcome;
use crate::notes;
use crate::output;
use crate::output::FileKind;
use crate::record::{Kind, Report, store};
use crate::views::console;
use crate::views::html;
use crate::views::tables::{self, Detail};

/// Print a report's tables again, or write it as a web page
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench report results/mb1_prefill_matmul.json
  gr00t-bench report nights/*.json --html report.html")]
pub struct ReportArgs {
    /// Reports of any kind; several nights of one sweep give the page its trends
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    /// Write one page that needs no network, instead of printing
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// For a report of `tune`, also print each shape's frontier of time against error
    #[arg(long, conflicts_with = "html")]
    frontiers: bool,
    /// Print every table and note, even if they do not fit one screen
    #[arg(long, conflicts_with = "html")]
    verbose: bool,
}

pub fn run(args: ReportArgs) -> Result<Outcome> {
    let reports = store::load_all(&args.reports)?;
    if let Some(path) = &args.html {
        write_view(path, file_kinds::PAGE, &html::page(&reports)?)?;
        return Ok(Outcome::Passed);
    }
    for (place, (file, report)) in reports.iter().enumerate() {
        if reports.len() > 1 {
            console::print(format_args!("{}==> {file} <==", if place > 0 { "\n" } else { "" }))?;
        }
        if args.frontiers {
            print_frontiers(report)?;
        }
        console::print(tables::render(report, Detail::of(args.verbose)))?;
    }
    Ok(Outcome::Passed)
}

pub(super) fn print_frontiers(report: &Report) -> Result<()> {
    if report.kind != Kind::Tune {
        notes::no_effect("--frontiers", "on a report that is not from tune");
    }
    for table in tables::frontiers(report) {
        console::print(format_args!("{table}\n"))?;
    }
    Ok(())
}

/// Writes something made from reports.
pub(super) fn write_view(path: &Path, kind: FileKind, text: &str) -> Result<()> {
    output::claim(path, kind)?;
    output::write_atomically(path, text.as_bytes())?;
    log::info!("wrote {}", path.display());
    Ok(())
}
