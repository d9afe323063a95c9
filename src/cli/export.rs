//! `gr00t-bench export`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::file_kinds::exported_as;
use super::outcome::Outcome;
use super::report::write_view;
use crate::record::store;
use crate::views::console;
use crate::views::export::{Format, export};

/// Print a report in another tool's format
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench export tune.json --format ttnn > matmul_configs.py
  gr00t-bench export tonight.json --format junit --out junit.xml
  gr00t-bench export tonight.json --format tt-perf-report --winners --out ops.csv")]
pub struct ExportArgs {
    /// A report of any kind
    report: PathBuf,
    /// csv, markdown, junit, github-benchmark, tt-perf-report, or ttnn (the winners as Python)
    ///
    /// csv has a line for each case, markdown the winners, the faults and all cases, and junit a
    /// suite for each shape. github-benchmark is the customSmallerIsBetter list of
    /// github-action-benchmark, and tt-perf-report is the profiler's CSV. Each says where a time is
    /// predicted.
    #[arg(long, value_name = "NAME")]
    format: Format,
    /// Only the winner of each shape
    #[arg(long)]
    winners: bool,
    /// For ttnn: this passing variant of a model or a DiT, in place of the winner
    #[arg(long, value_name = "NAME", conflicts_with = "winners")]
    variant: Option<String>,
    /// Write to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(args: ExportArgs) -> Result<Outcome> {
    let report = store::load(&args.report)?;
    let text = export(&report, args.format, args.winners, args.variant.as_deref())
        .with_context(|| format!("cannot export {} as {}", args.report.display(), args.format))?;
    if !report.is_measured() {
        log::info!("note: this report's times are predicted, not measured");
    }
    match &args.out {
        Some(path) => write_view(path, exported_as(args.format), &(text + "\n"))?,
        None => console::print(text)?,
    }
    Ok(Outcome::Passed)
}
