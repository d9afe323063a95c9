//! `calibrate`: fits the timing model to measured times and writes a card file.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Outcome;
use super::report::keep_reports;
use crate::hardware::{Card, Grid};
use crate::ops::matmul::calibrate::{self, Measurement, Score};
use crate::tune::measurements;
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
    let (rows, dram_grid) = read(&args)?;
    // The card file must record the banks that were measured, or --dram-grid would scale it again.
    if let Some(dram_grid) = dram_grid {
        start = start.with_dram_grid(dram_grid);
    }
    keep_reports(&args.out)?;
    output::keep_if(&args.out, "the measurements", |file| {
        measurements::read_with_dram_grid(file).is_ok()
    })?;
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

fn read(args: &Args) -> Result<(Vec<Measurement>, Option<Grid>)> {
    let (mut rows, mut dram_grid) = (Vec::new(), None);
    for path in &args.files {
        let mut refusals = Vec::new();
        let (timed, banks) = measurements::read_with_dram_grid(path)?;
        dram_grid = dram_grid.or(banks);
        ensure!(
            banks.is_none() || banks == dram_grid,
            "{} is from a card with other DRAM banks than the reports before it",
            path.display()
        );
        for (case, us) in timed {
            match Measurement::of(case, us) {
                Ok(row) => rows.push(row),
                Err(rule) => refusals.push(rule),
            }
        }
        if let Some(first) = refusals.first() {
            let (count, path) = (refusals.len(), path.display());
            console::note(format_args!(
                "{path}: left out {count} illegal cases; the first: {first}"
            ));
        }
    }
    ensure!(!rows.is_empty(), "no legal case is left to fit");
    Ok((rows, dram_grid))
}

fn constants(before: &Card, after: &Card) -> String {
    let rows = before.constants().into_iter().zip(after.constants());
    console::table(
        &["constant", "before", "after"],
        rows.map(|((name, before), (_, after))| {
            vec![name.to_string(), before.to_string(), after.to_string()]
        }),
    )
}

fn errors(scores: &[(&str, Option<Score>)]) -> String {
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    let rows = scores.iter().filter_map(|(label, score)| {
        let Score { by_row, by_shape, regret } = (*score)?;
        let errors = [by_row.median, by_row.p90, by_shape.median, by_shape.p90].map(percent);
        let regrets = regret.map_or(["-", "-"].map(String::from), |regret| {
            [regret.mean, regret.worst].map(percent)
        });
        Some([vec![label.to_string()], errors.to_vec(), regrets.to_vec()].concat())
    });
    let header = [
        "error",
        "median",
        "p90",
        "median by shape",
        "p90 by shape",
        "mean regret",
        "worst regret",
    ];
    let cases =
        scores.iter().find_map(|(_, score)| (*score)?.regret).map_or(0, |regret| regret.cases);
    format!(
        "{}\n\n\"By shape\" counts each shape once. Regret is how much slower the model's first choice \
         ran than\nthe measured best, over the {cases} cases that have several configs.",
        console::table(&header, rows)
    )
}
