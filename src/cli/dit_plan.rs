//! `gr00t-bench dit-plan`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::dit_block::{ModelOptions, compute_golden, settled};
use super::report::keep_reports;
use super::{Outcome, show};
use crate::backend::emulator::Emulator;
use crate::metrics::{Figure, Measure};
use crate::precision::VariantFile;
use crate::record::Status;
use crate::runner::options::RunOptions;
use crate::runner::{Session, keep_tensors};
use crate::sweep::gate::{GateKind, StatedGate};
use crate::workload::dit::plan::Plan;
use crate::workload::dit::{DEFAULT_VARIANTS, DitSweep, Problem};
use crate::workload::matmul::Check;
use crate::{console, output};

const DEFAULT_OUT: &str = "results/dit_plan.json";

/// Only the limits that the user sets bind, apart from the error's size.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Budget;

impl GateKind for Budget {
    const DEFAULTS: &'static [Figure] =
        &[(Measure::Pcc, Some(0.0)), (Measure::RelL2, Some(0.05)), (Measure::Gain, Some(1.0))];
}

/// Find the cheapest per-projection precision that keeps the DiT's output within an error budget
#[derive(clap::Args)]
#[command(
    mut_arg("max_rel_l2", |arg| arg.long("budget").visible_alias("max-rel-l2")),
    mut_arg("variants", |arg| arg.help("Uniform variants to compare the plan with, separated by commas")),
    mut_arg("blocks", |arg| arg.help("Consecutive blocks to plan, such as 0-7 [default: the whole DiT]")),
    mut_arg("out", |arg| arg.help(
        "The sweep file (.toml) or the report (.json); the other is written beside it [default: results/dit_plan.json]"
    )),
    mut_arg("list", |arg| arg.hide(true)),
    mut_arg("only", |arg| arg.hide(true)),
    mut_arg("skip", |arg| arg.hide(true)),
    mut_arg("resume", |arg| arg.hide(true)),
    mut_arg("shard", |arg| arg.hide(true)),
    after_help = "Examples:
  gr00t-bench dit-plan --budget 0.03 --tuned --out plan.toml
  gr00t-bench dit-plan --budget 0.02 --checkpoint nvidia/GR00T-N1.6-3B --golden golden/fp32_math
  gr00t-bench dit-block --sweep plan.toml --backend device"
)]
pub struct Args {
    #[command(flatten)]
    budget: StatedGate<Budget>,

    #[command(flatten)]
    model: ModelOptions,

    #[command(flatten)]
    run: RunOptions,
}

pub fn run(mut args: Args) -> Result<Outcome> {
    let RunOptions { list, only, skip, resume, shard, .. } = &args.run;
    ensure!(
        !list && only.is_empty() && skip.is_empty() && !resume && shard.is_none(),
        "dit-plan is one search, with no --list, --only, --skip, --resume or --shard"
    );
    let file = VariantFile::load(args.model.sweep.as_deref(), DEFAULT_VARIANTS)?;
    let uniform = args.model.variants(&file)?;
    let budget = args.budget.over(&file.gate)?;
    let (report_path, sweep_path) = output_paths(args.run.out.take().unwrap_or(DEFAULT_OUT.into()));
    let session = Session::new(&args.run, report_path, file.run, budget, Check::Full)?;
    keep_tensors(&sweep_path)?;
    keep_reports(&sweep_path)?;
    output::claim(&sweep_path)?;

    let conditions = session.conditions.clone();
    let sources = args.model.sources(conditions.seed);
    let problem = Problem::open(&sources, &args.model.scope(&file, true))?;
    let golden = compute_golden(&problem)?;
    ensure!(golden.matches_taps(), "a plan would be fitted to taps that these weights do not give");
    let emulator = &mut Emulator::new(conditions.grid);
    let sweep = DitSweep::of(&problem, uniform, conditions, None)?.scored_against(&golden);
    let mut plan = Plan::find(sweep, emulator)?;
    // A plan that misses its budget must not replace one that met an earlier budget.
    if plan.meets_budget() {
        output::write_atomically(&sweep_path, plan.sweep_file()?.as_bytes())?;
        console::note(format_args!("wrote {}", sweep_path.display()));
    }
    let report = session.execute(&mut plan, &args.model, settled(&problem, &sources, &None))?;
    show(report, |report| {
        plan.meets_budget() && report.rows.first().is_some_and(|row| row.status == Status::Ok)
    })
}

/// Returns the report's path and the sweep file's, given either.
fn output_paths(out: PathBuf) -> (PathBuf, PathBuf) {
    let ends_in = |ending| out.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
    if output::is_stream(&out) {
        let other = if ends_in("toml") { "report" } else { "sweep file" };
        console::note(format_args!("note: --out is a stream, so no {other} is written beside it"));
        if ends_in("toml") { ("/dev/null".into(), out) } else { (out, "/dev/null".into()) }
    } else if ends_in("json") {
        (out.clone(), out.with_extension("toml"))
    } else {
        (out.with_extension("json"), out)
    }
}
