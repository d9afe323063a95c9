//! `gr00t-bench dit-plan`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::dit_block::{DitOptions, settled};
use super::outcome::Outcome;
use super::planning::PlanCommand;
use super::run_options::RunOptions;
use crate::metrics::{Figure, Measure};
use crate::precision::VariantFile;
use crate::sweep::gate::{GateKind, StatedGate};
use crate::workload::dit::{DitSources, DitSubject};
use crate::workload::network::NetworkJob;

const COMMAND: PlanCommand = PlanCommand {
    name: "dit-plan",
    default_out: "results/dit_plan.json",
    runner: "dit-block",
    flags_to_repeat: "--checkpoint, --golden and --memory",
};

/// By default only `rel_l2` binds. The limits on PCC and gain start too wide to matter.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DitBudget;

impl GateKind for DitBudget {
    const DEFAULTS: &'static [Figure] =
        &[(Measure::Pcc, Some(0.0)), (Measure::RelL2, Some(0.05)), (Measure::Gain, Some(1.0))];
}

/// Find the DiT's fastest mix of precisions within an error budget
#[derive(clap::Args)]
#[command(
    mut_args(|arg| COMMAND.adapt(arg)),
    mut_arg("blocks", |arg| arg.help("Consecutive blocks to plan, such as 0-7 [default: the whole DiT]")),
    after_help = "Examples:
  gr00t-bench dit-plan --budget 0.03 --tuned --out plan.toml
  gr00t-bench dit-plan --budget 0.02 --checkpoint nvidia/GR00T-N1.6-3B --golden golden/fp32_math
  gr00t-bench dit-block --sweep plan.toml --backend device"
)]
pub struct DitPlanArgs {
    #[command(flatten)]
    budget: StatedGate<DitBudget>,

    #[command(flatten)]
    model: DitOptions,

    /// Taps of another inference, on which the plan must also meet the budget [default: made-up
    /// inputs with the statistics of the planned ones]
    #[arg(long, value_name = "DIR")]
    held_out: Option<PathBuf>,

    #[command(flatten)]
    run: RunOptions,
}

pub fn run(mut args: DitPlanArgs) -> Result<Outcome> {
    let (file, uniform) = args.model.sweep()?;
    let budget = args.budget.over(&file.gate)?;
    let planning = COMMAND.begin(&mut args.run, file.run, budget.clone())?;
    let session = &planning.session;

    let sources = args.model.sources(session.conditions.seed);
    let scope = args.model.scope(&file, true);
    let subject = DitSubject::open(sources.clone(), scope.clone())?;
    let mut settled = settled(&subject, &sources, &None);
    settled["held_out"] = args.held_out.as_ref().map(|taps| taps.to_string_lossy()).into();
    let (held_out, name) = match args.held_out {
        Some(taps) => {
            let (name, sources) =
                (taps.display().to_string(), DitSources { golden: Some(taps), ..sources });
            (DitSubject::open(sources, scope).context("cannot use --held-out")?, name)
        }
        None => (subject.redrawn()?, "made up, with the statistics of the planned one".into()),
    };
    let (blocks, timesteps) = (Some(subject.problem.blocks.clone()), subject.problem.timesteps());
    let file: VariantFile = VariantFile {
        blocks,
        chain: true,
        timesteps,
        gate: StatedGate::new(budget),
        ..Default::default()
    };
    let mut job = NetworkJob::new(subject, uniform, session.conditions.clone(), None)?;
    job.find_plan(held_out, name)?;
    let report = session.execute(&mut job, &args.model, settled)?;
    planning.finish(report, &job, file)
}
