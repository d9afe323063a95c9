//! `gr00t-bench dit-plan`.

use anyhow::{Result, ensure};

use super::dit_block::{ModelOptions, compute_golden, settled};
use super::outcome::{Outcome, show};
use super::planning;
use super::run_options::RunOptions;
use crate::backend::emulator::Emulator;
use crate::metrics::{Figure, Measure};
use crate::precision::VariantFile;
use crate::sweep::gate::{GateKind, StatedGate};
use crate::workload::dit::plan::Plan;
use crate::workload::dit::{DEFAULT_VARIANTS, DitSweep, Problem};

const DEFAULT_OUT: &str = "results/dit_plan.json";

/// By default only `rel_l2` binds. The limits on PCC and gain start too wide to matter.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Budget;

impl GateKind for Budget {
    const DEFAULTS: &'static [Figure] =
        &[(Measure::Pcc, Some(0.0)), (Measure::RelL2, Some(0.05)), (Measure::Gain, Some(1.0))];
}

/// Find the DiT's fastest mix of precisions within an error budget
#[derive(clap::Args)]
#[command(
    mut_args(planning::flag),
    mut_arg("blocks", |arg| arg.help("Consecutive blocks to plan, such as 0-7 [default: the whole DiT]")),
    mut_arg("out", |arg| arg.help(planning::out_help(DEFAULT_OUT))),
    after_help = "Examples:
  gr00t-bench dit-plan --budget 0.03 --tuned --out plan.toml
  gr00t-bench dit-plan --budget 0.02 --checkpoint nvidia/GR00T-N1.6-3B --golden golden/fp32_math
  gr00t-bench dit-block --sweep plan.toml --backend device"
)]
pub struct DitPlanArgs {
    #[command(flatten)]
    budget: StatedGate<Budget>,

    #[command(flatten)]
    model: ModelOptions,

    #[command(flatten)]
    run: RunOptions,
}

pub fn run(mut args: DitPlanArgs) -> Result<Outcome> {
    let file = VariantFile::load(args.model.sweep.as_deref(), DEFAULT_VARIANTS)?;
    let uniform = args.model.variants(&file)?;
    let budget = args.budget.over(&file.gate)?;
    let (session, sweep_path) =
        planning::begin("dit-plan", &mut args.run, DEFAULT_OUT, file.run, budget)?;

    let conditions = session.conditions.clone();
    let sources = args.model.sources(conditions.seed);
    let problem = Problem::open(&sources, &args.model.scope(&file, true))?;
    let golden = compute_golden(&problem)?;
    ensure!(golden.matches_taps(), "a plan would be fitted to taps that these weights do not give");
    let emulator = &mut Emulator::new(conditions.grid);
    let sweep = DitSweep::of(&problem, uniform, conditions, None)?.scored_against(&golden);
    let mut plan = Plan::find(sweep, emulator)?;
    let report = session.execute(&mut plan, &args.model, settled(&problem, &sources, &None))?;
    sweep_path.write_if(plan.meets_budget(), &plan.sweep_file()?)?;
    show(report, args.run.verbose, |report| plan.meets_budget() && planning::plan_is_ok(report))
}
