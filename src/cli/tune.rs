//! `tune`: the fastest legal setting for each shape within an accuracy budget.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::matmul_options::MatmulOptions;
use super::outcome::{Outcome, show};
use super::report::print_frontiers;
use crate::backend::device::lossy_path;
use crate::names::List;
use crate::notes;
use crate::sweep::axes::AxisTable;
use crate::sweep::file::distinct;
use crate::tune;
use crate::workload::Check;
use crate::workload::matmul::MatmulAxes;

/// Search all legal configs and settings for the fastest that is accurate enough
///
/// The timing model ranks, the emulator rejects what misses the budget, and a card, if there is
/// one, measures the leaders. Without a choice of shapes it tunes those of prefill-matmul.
/// It searches every weight dtype, family and compute config, unless a flag narrows them.
/// The activations start in the first of --a-memory, and moving them to another is charged.
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench tune --shape 256x1152x4304 --max-rel-l2 0.01
  gr00t-bench tune --groups llm --dtypes bfp8 --top 8 --out llm.json
  gr00t-bench tune --groups llm --rows 32 --a-memory all --w-memory all --out-memory all
  gr00t-bench tune --model google/vit-base-patch16-224 --rows 197
  gr00t-bench export results/tune.json --format ttnn > matmul_configs.py")]
pub struct TuneArgs {
    /// A sweep file, for its shapes, placements, gate, grid and seed [default: the built-in sweep]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    sweep: Option<PathBuf>,

    /// Tune a model's matrices: its checkpoint, its Hugging Face id or its config.json
    #[arg(long, value_name = "SOURCE", requires = "rows", conflicts_with_all = ["shape", "groups", "weights"])]
    model: Option<String>,

    /// Give every shape a bias, as ttnn.linear has; --model takes that from the model
    #[arg(long)]
    bias: bool,

    /// How many leading cases of each shape a card measures
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,

    /// Also print each shape's frontier of time against error
    #[arg(long)]
    #[serde(skip)]
    frontiers: bool,

    /// Without a card: sample, or full to score the leaders again on their whole output
    #[arg(long, value_name = "HOW", default_value = "sample")]
    check: Check,

    #[command(flatten)]
    #[serde(flatten)]
    matmul: MatmulOptions,
}

pub fn run(args: TuneArgs) -> Result<Outcome> {
    let options = &args.matmul;
    let (mut sweep, session) =
        options.begin(args.sweep.as_deref(), "results/tune.json", args.check)?;
    let searched = tune::searched_axes();
    let narrows = |axes: &MatmulAxes| axes.over(&searched) != searched.over(axes);
    if args.sweep.is_some() && sweep.settings.iter().chain([&sweep.axes]).any(narrows) {
        let why = "on tune, whose search is narrowed by flags such as --dtypes and --fidelities";
        notes::no_effect("the w_dtype, config or compute config in [axes] or [[settings]]", why);
    }
    if options.run.no_validate {
        notes::no_effect("--no-validate", "on tune, which searches only legal configs");
    }
    let axes = options.axes().over(&searched);
    let settings = axes.settings(&sweep.settings, &sweep.axes)?;
    let mut problems = match &args.model {
        Some(source) => tune::model::counted_problems(source, &options.shapes.rows().rows)
            .with_context(|| format!("--model {source}"))?,
        None => {
            let problems = options.shapes.problems(&mut sweep.groups, &[])?;
            problems.into_iter().map(|problem| (problem, None)).collect()
        }
    };
    problems.iter_mut().for_each(|(problem, _)| problem.bias |= args.bias);

    let mut tuning = tune::search(&problems, &settings, &session.conditions, args.top.into())?;
    let settled = json!({
        "dtypes": List(distinct(settings.iter().map(|setting| setting.case.w_dtype))),
        "a_dtypes": List(distinct(settings.iter().map(|setting| setting.case.a_dtype))),
        "families": axes.family.map(|axis| List(axis.0)),
        "distribution": List(distinct(settings.iter().map(|setting| setting.distribution))),
    });
    let report = session.execute(&mut tuning, &args, settled)?;
    report.iter().filter(|_| args.frontiers).try_for_each(print_frontiers)?;
    show(report, options.run.verbose, |_| true)
}
