use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Outcome;
use super::dit_block::{ModelOptions, compute_golden, settings};
use super::options::{GateOptions, RunOptions};
use super::report::keep_reports;
use super::run::{Session, keep_tensors};
use crate::backend::emulator::Emulator;
use crate::metrics::Gate;
use crate::precision::VariantFile;
use crate::record::Status;
use crate::sweep::file::Limit;
use crate::views::tables;
use crate::workload::dit::plan::Plan;
use crate::workload::dit::{DEFAULT_VARIANTS, Problem};
use crate::{console, output};

const DEFAULT_OUT: &str = "results/dit_plan.json";
/// Only the limits that the user sets bind, apart from the error's size.
const DEFAULT_BUDGET: Gate = Gate { min_pcc: 0.0, max_gain_error: 1.0, ..Gate::DEFAULT };

/// Find the cheapest per-projection precision that keeps the DiT's output within an error budget
#[derive(clap::Args)]
#[command(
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
    /// The largest rel_l2 of the final output: its error's norm over its own [default: 0.05]
    #[arg(long, visible_alias = "max-rel-l2", value_name = "RATIO")]
    budget: Option<Limit>,

    /// Also keep the final output's PCC at or above this
    #[arg(long, value_name = "PCC")]
    min_pcc: Option<Limit>,

    /// Also keep the final output's slope against the golden this close to 1
    #[arg(long, value_name = "RATIO")]
    max_gain_error: Option<Limit>,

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
    let limits = GateOptions {
        min_pcc: args.min_pcc,
        max_rel_l2: args.budget,
        max_gain_error: args.max_gain_error,
    };
    let budget = limits.over(file.gate.over(DEFAULT_BUDGET)?)?;
    let (report_path, sweep_path) = output_paths(args.run.out.take().unwrap_or(DEFAULT_OUT.into()));
    let session = Session::new(&args.run, report_path, &file.run)?;
    keep_tensors(&sweep_path)?;
    keep_reports(&sweep_path)?;
    output::claim(&sweep_path)?;

    let (sources, settings) = (args.model.sources(session.seed), settings(&session, budget));
    let problem = Problem::open(&sources, &args.model.scope(&file, true))?;
    let settled = args.model.settled(&problem, &sources, &settings);
    let golden = compute_golden(&problem)?;
    ensure!(golden.matches_taps(), "a plan would be fitted to taps that these weights do not give");
    let emulator = &mut Emulator::new(session.grid);
    let mut plan = Plan::find(&problem, &golden, uniform, settings, session.seed, emulator)?;
    // A plan that misses its budget must not replace one that met an earlier budget.
    if plan.meets_budget() {
        output::write_atomically(&sweep_path, plan.sweep_file()?.as_bytes())?;
        console::note(format_args!("wrote {}", sweep_path.display()));
    }
    let Some(report) = session.execute(&mut plan, settled)? else { return Ok(Outcome::Passed) };
    console::print(tables::render(&report))?;
    let plan_is_ok = report.rows.first().is_some_and(|row| row.status == Status::Ok);
    Ok(Outcome::passed_if(plan.meets_budget() && plan_is_ok && report.passed()))
}

/// The report's path and the sweep file's, given either.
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
