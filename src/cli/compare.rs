//! `gr00t-bench compare`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Outcome;
use crate::console;
use crate::report::views::compare::{Comparison, Rule};
use crate::report::views::original::load_any;

/// The cases listed under each heading without --all.
const LISTED: usize = 100;

/// List what became slower, faster, less accurate, newly failing, missing or new
///
/// Exits 1 only for a regression: a case that is slower, less accurate or newly failing.
/// Either report may come from mb1_prefill_matmul.py or mb2_bfp8_dit_block.py.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench compare last-good.json tonight.json
  gr00t-bench compare emulator.json card.json --accuracy-only
  gr00t-bench compare old.json new.json --threshold 3 --markdown >> \"$GITHUB_STEP_SUMMARY\"")]
pub struct Args {
    /// The earlier report
    old: PathBuf,
    /// The report to judge
    new: PathBuf,
    /// The smallest change in time that counts
    #[arg(long, visible_alias = "time-threshold", value_name = "PERCENT")]
    #[arg(default_value = "5", value_parser = share)]
    threshold: f64,
    /// The smallest change in error that counts
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = share)]
    error_threshold: f64,
    /// Leave times out, so that an emulator report can be compared with a device report
    #[arg(long)]
    accuracy_only: bool,
    /// Print Markdown, for a job summary
    #[arg(long)]
    markdown: bool,
    /// List every case, not the first 100 under each heading
    #[arg(long)]
    all: bool,
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    Ok(percent.ok_or("expected a percentage from 0, such as 5 or 2.5%")? / 100.0)
}

pub fn run(args: Args) -> Result<Outcome> {
    let (old, new) = (load_any(&args.old)?, load_any(&args.new)?);
    let rule = Rule {
        time_threshold: args.threshold,
        error_threshold: args.error_threshold,
        accuracy_only: args.accuracy_only,
    };
    let comparison = Comparison::of(&old, &new, rule).with_context(|| {
        format!("cannot compare {} with {}", args.old.display(), args.new.display())
    })?;
    let limit = if args.all { usize::MAX } else { LISTED };
    console::print(if args.markdown {
        comparison.markdown(limit)
    } else {
        comparison.text(limit)
    })?;
    Ok(Outcome::passed_if(!comparison.has_regression()))
}
