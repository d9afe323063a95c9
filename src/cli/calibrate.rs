//! `calibrate`: fits the timing model to measured times and writes a card file.

use std::path::PathBuf;

use anyhow::Result;

use super::Outcome;
use super::report::keep_reports;
use crate::hardware::Card;
use crate::ops::matmul::calibrate;
use crate::tune::measurements;
use crate::views::tables::calibration::{constants, errors};
use crate::{console, output};

/// Fit the timing model to times measured on a card, and write the card file for --card
///
/// Prints the error on shapes that the fit did not see, and how much slower the model's first
/// choice ran than the best config measured.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench calibrate results/mb1_prefill_matmul.json --out my-card.toml
  gr00t-bench calibrate measured.jsonl --fresh --folds 10")]
pub struct Args {
    /// Reports from a real card, or cases with `measured_us` as JSON Lines (- for standard input)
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
    /// Parts into which cross-validation splits the shapes
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(2..=100))]
    folds: u16,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut start = Card::load(args.card.as_deref())?;
    if args.fresh {
        start = start.nominal();
    }
    let (rows, dram_grid) = measurements::read_legal(&args.files)?;
    // The card file must record the banks that were measured, or --dram-grid would scale it again.
    if let Some(dram_grid) = dram_grid {
        start = start.with_dram_grid(dram_grid);
    }
    keep_reports(&args.out)?;
    output::keep_if(&args.out, "the measurements", |file| measurements::read_file(file).is_ok())?;
    output::claim(&args.out)?;

    let card = calibrate::calibrate(&start, &rows);
    card.check()?;
    output::write_atomically(&args.out, card.to_toml()?.as_bytes())?;

    console::print(format_args!(
        "Fitted {} constants to {} rows of {} shapes.\n\n{}\n",
        card.constants().len(),
        card.fitted.rows,
        card.fitted.shapes,
        constants(&start, &card)
    ))?;
    let held_out = calibrate::cross_validate(&start, &rows, args.folds.into());
    let scores = [
        ("before the fit", Some(calibrate::score(&start, &rows))),
        ("on the fitted rows", Some(calibrate::score(&card, &rows))),
        ("cross-validated by shape", held_out),
    ];
    console::print(errors(&scores))?;
    if held_out.is_none() {
        console::note("cross-validation needs two shapes or more; trust this card on no other");
    }
    console::note(format_args!("wrote {}", args.out.display()));
    Ok(Outcome::Passed)
}
