//! `gr00t-bench merge`.

use std::path::PathBuf;

use anyhow::Result;

use super::file_kinds::MERGED_REPORT;
use super::outcome::Outcome;
use crate::output;
use crate::record::store;
use crate::views::merge::merge;

/// Join the reports of a sweep's shards into one
///
/// Gaps and duplicates are named and give exit code 1; what there is, is still written.
/// The exit code is also 1 wherever the unsplit run's would be.
/// Parts from different sweeps, seeds, backends or grids are refused.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gr00t-bench merge shard-*.json --out nightly.json")]
pub struct MergeArgs {
    /// The parts, in any order
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    /// Where to write the whole report
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub fn run(args: MergeArgs) -> Result<Outcome> {
    let merged = merge(store::load_all(&args.reports)?)?;
    output::claim(&args.out, MERGED_REPORT)?;
    store::save(&args.out, &merged.report)?;
    merged.mixed_cards.iter().chain(&merged.failures).for_each(|note| log::info!("{note}"));
    let (held, total) = (merged.report.rows.len(), merged.report.run.cases);
    log::info!("wrote {held} of {total} cases to {}", args.out.display());
    Ok(Outcome::passed_if(merged.failures.is_empty()))
}
