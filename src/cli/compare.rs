//! `gr00t-bench compare`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::outcome::Outcome;
use crate::notes;
use crate::record::store;
use crate::views::compare::{Comparison, Rule};
use crate::views::console;

/// The cases listed under each heading without --all.
const LISTED: usize = 100;

/// List what became slower, faster, less accurate, newly failing, missing or new
///
/// Exits 1 only for a regression: a case that is slower, less accurate or newly failing, a slower
/// mean, or a new run that is unfinished or has lost its times, traces or accuracy check.
/// Either report may come from mb1_prefill_matmul.py or mb2_bfp8_dit_block.py.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench compare last-good.json tonight.json
  gr00t-bench compare last-good.json tonight.json --pinned accepted.json
  gr00t-bench compare emulator.json card.json --accuracy-only
  gr00t-bench compare old.json new.json --threshold 3 --markdown >> \"$GITHUB_STEP_SUMMARY\"")]
pub struct CompareArgs {
    /// The earlier report
    old: PathBuf,
    /// The report to judge
    new: PathBuf,
    /// A second baseline that stays put, so that small changes cannot add up unseen
    #[arg(long, value_name = "REPORT")]
    pinned: Option<PathBuf>,
    /// The smallest change in time that counts [default: 5]
    ///
    /// It is a share of the old time, and holds for each case and for their geometric mean. A
    /// change must also exceed the noise.
    #[arg(long, visible_alias = "time-threshold", value_name = "PERCENT", value_parser = percentage)]
    threshold: Option<f64>,
    /// The smallest change in error that counts
    ///
    /// It is a share of the old error. A change must also exceed three standard errors of the
    /// difference.
    #[arg(long, value_name = "PERCENT")]
    #[arg(default_value_t = Rule::ERROR_PERCENT, value_parser = percentage)]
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
    /// Print only the ids of the cases to measure again, one on each line
    #[arg(long, conflicts_with_all = ["markdown", "all"])]
    suspects: bool,
}

fn percentage(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.ok_or_else(|| "expected a percentage from 0, such as 5 or 2.5%".into())
}

pub fn run(args: CompareArgs) -> Result<Outcome> {
    let (old, new) = (store::load(&args.old)?, store::load(&args.new)?);
    let pinned = args.pinned.as_deref().map(store::load).transpose()?;
    if args.accuracy_only && args.threshold.is_some() {
        notes::no_effect("--threshold", "with --accuracy-only");
    }
    let threshold = args.threshold.unwrap_or(Rule::TIME_PERCENT);
    let rule = Rule::in_percent(threshold, args.error_threshold, args.accuracy_only);
    let against = |(baseline, path): (_, &PathBuf)| {
        Comparison::of(baseline, &new, rule).with_context(|| {
            format!("cannot compare {} with {}", path.display(), args.new.display())
        })
    };
    let last = against((&old, &args.old))?;
    let pinned = pinned.as_ref().zip(args.pinned.as_ref()).map(against).transpose()?;
    let both = || std::iter::once(&last).chain(&pinned);
    let limit = if args.all { usize::MAX } else { LISTED };
    let show = |one: &Comparison| if args.markdown { one.markdown(limit) } else { one.text(limit) };
    if args.suspects {
        let ids: BTreeSet<&str> = both().flat_map(Comparison::suspects).collect();
        ids.into_iter().try_for_each(console::print)?;
    } else {
        console::print(show(&last))?;
        if let Some(pinned) = &pinned {
            console::print(format_args!("\nAgainst the pinned baseline:\n\n{}", show(pinned)))?;
            // The last line must not read as a pass when only the first comparison failed.
            if last.has_regression() && !pinned.has_regression() {
                console::print(format_args!(
                    "\nAgainst the earlier report: {}",
                    last.conclusion()
                ))?;
            }
        }
    }
    Ok(Outcome::passed_if(!both().any(Comparison::has_regression)))
}
