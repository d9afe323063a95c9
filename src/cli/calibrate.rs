//! `calibrate`: fits the timing model to measured times and writes a card file.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::file_kinds::CARD;
use super::outcome::Outcome;
use super::selection::SelectionFlags;
use crate::hardware::{Card, P150_GRID};
use crate::notes;
use crate::ops::matmul::calibrate::{self, Score, TimedCase};
use crate::output;
use crate::record::profiler::{Selection, is_profile};
use crate::sweep::file::GridSize;
use crate::tune::measurements::{self, Legal};
use crate::views::console;
use crate::views::tables::calibration::{by_operation, constants, errors};
use crate::views::tables::cells;
use crate::workload::op::TimedCall;

/// Fit the timing model to times measured on a card, and write the card file for --card
///
/// Prints the error on shapes that the fit did not see, and how much slower the model's first
/// choice ran than the best config measured.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench calibrate results/mb1_prefill_matmul.json --out my-card.toml
  gr00t-bench calibrate ops_perf_results.csv --dram-grid 7x1 --out p100.toml
  gr00t-bench calibrate measured.jsonl --fresh --folds 10")]
pub struct CalibrateArgs {
    /// Profiles (.csv or .csv.gz), reports from a real card, or cases with `measured_us` as JSON Lines (- for standard input)
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The card file to write
    #[arg(long, value_name = "FILE", default_value = "results/card.toml")]
    out: PathBuf,
    /// The card to start from, which keeps what the data leave open [default: the built-in p150a]
    #[arg(long, value_name = "FILE")]
    card: Option<PathBuf>,
    /// Start from nominal constants, so that the result owes nothing to an earlier fit
    #[arg(long)]
    fresh: bool,
    /// Parts into which cross-validation splits the shapes, and the sources that lines name
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(2..=100))]
    folds: u16,
    /// The measured card's DRAM banks, such as 7x1 for a p100 [default: a report's, or those of --card]
    #[arg(long, value_name = "COLSxROWS")]
    dram_grid: Option<GridSize>,
    /// The compute grid of a profile's card [default: the profile's]
    #[arg(long, value_name = "COLSxROWS")]
    grid: Option<GridSize>,
    #[command(flatten)]
    selection: SelectionFlags,
}

pub fn run(args: CalibrateArgs) -> Result<Outcome> {
    let mut start = Card::load(args.card.as_deref())?;
    let selection = args.selection.on(args.grid);
    let Legal { matmuls, calls, dram_grid } = measurements::read_legal(&args.files, &selection)?;
    if args.fresh && !matmuls.is_empty() {
        start = start.nominal();
    }
    if args.fresh && !calls.is_empty() {
        start = start.with_nominal_operations();
    }
    if selection != Selection::default() && !args.files.iter().any(|file| is_profile(file)) {
        notes::no_effect("a device, a signpost or --grid", "without a profile");
    }
    // The card file must record the banks that were measured, or --dram-grid would scale it again.
    if let Some(banks @ [columns, rows]) = args.dram_grid.map(|GridSize(grid)| grid).or(dram_grid) {
        ensure!(
            Card::is_modelled(P150_GRID, banks),
            "a card with {columns}x{rows} DRAM banks is not modelled; Blackhole has 8x1 or 7x1"
        );
        ensure!(
            dram_grid.is_none_or(|reported| reported == banks),
            "a report is from a card with other DRAM banks than --dram-grid {columns}x{rows}"
        );
        start = start.with_dram_grid(banks);
    }
    output::claim(&args.out, CARD)?;

    let mut card = start.clone();
    if !matmuls.is_empty() {
        card = calibrate::calibrate(&card, &matmuls);
    }
    if !calls.is_empty() {
        card = TimedCall::calibrate(&card, &calls);
    }
    card.check()?;
    output::write_atomically(&args.out, card.to_toml()?.as_bytes())?;

    let (cards, folds) = ([&start, &card], args.folds.into());
    let parts =
        [judged("", cards, &matmuls, folds), judged(" of other operations", cards, &calls, folds)];
    console::print(cells::sections(parts))?;
    log::info!("wrote {}", args.out.display());
    Ok(Outcome::Passed)
}

/// Returns the tables for the constants that the `rows` decide, or nothing if there are no rows.
fn judged<T: TimedCase>(
    whose: &str,
    [start, card]: [&Card; 2],
    rows: &[T],
    folds: usize,
) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let by_shape = calibrate::held_out(start, rows, folds, T::shape);
    if by_shape.is_none() {
        log::info!("cross-validation needs two shapes or more; trust this card on no other");
    }
    let times = [
        ("before the fit", Some(calibrate::predicted(start, rows))),
        ("on the fitted rows", Some(calibrate::predicted(card, rows))),
        ("cross-validated by shape", by_shape),
        ("cross-validated by source", calibrate::held_out(start, rows, folds, T::source)),
    ];
    let times = Vec::from_iter(times.into_iter().filter_map(|(label, us)| Some((label, us?))));
    let scores = Vec::from_iter(times.iter().map(|(label, us)| (*label, Score::of(rows, us))));
    let strictest = times.last().map(|(label, us)| by_operation(label, rows, us));
    let (count, shapes) = (T::CONSTANTS.len(), calibrate::shape_counts(rows).len());
    let title =
        format!("Fitted {count} constants{whose} to {} rows of {shapes} shapes.", rows.len());
    cells::sections([
        title,
        constants(start, card, T::CONSTANTS),
        errors(&scores),
        strictest.unwrap_or_default(),
    ])
}
