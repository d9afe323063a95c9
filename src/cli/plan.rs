//! `gr00t-bench plan`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::model::{MEMORY_HELP, ModelOptions, check_gate};
use super::outcome::Outcome;
use super::planning::PlanCommand;
use super::run_options::RunOptions;
use super::variants::announce;
use crate::metrics::{Figure, Limits, Measure};
use crate::models::transformer::input::{Sample, Source};
use crate::precision::VariantFile;
use crate::sweep::gate::{GateKind, StatedGate};
use crate::workload::model::{ModelGate, ModelSources, WholeModel};
use crate::workload::network::NetworkJob;
use crate::workload::policy::FrameShare;

const COMMAND: PlanCommand = PlanCommand {
    name: "plan",
    default_out: "results/plan.json",
    runner: "model SOURCE",
    flags_to_repeat: "input, --part, --rows and --memory",
};
/// A sweep file cannot take away one of `model`'s default limits, so it sets it to this.
const NO_LIMIT: f64 = 1e6;
/// The built-in held-out text is as long as the planned one, within these bounds.
const HELD_OUT_TOKENS: [usize; 2] = [64, 256];

/// Only the limits that the user sets bind.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ModelBudget;

impl GateKind for ModelBudget {
    const DEFAULTS: &'static [Figure] = &[
        (Measure::Kl, None),
        (Measure::Top1Agreement, None),
        (Measure::RelL2, None),
        (Measure::Perplexity, None),
        (Measure::Pcc, None),
        (Measure::Gain, None),
    ];
}

/// Find a whole model's fastest mix of precisions within an error budget
#[derive(clap::Args)]
#[command(
    mut_args(|arg| COMMAND.adapt(arg)),
    mut_arg("resume", |arg| arg.hide(false).help("Take a whole GR00T's finished frames from an interrupted run")),
    mut_arg("memory", |arg| arg.hide_default_value(true).help(MEMORY_HELP)),
    mut_arg("source", |arg| arg.help("A folder or a Hugging Face id[@revision] of a Llama, Qwen2, Qwen3, ViT, SigLIP or GR00T")),
    after_help = "With no limit, the budget is --max-kl 0.02, or --budget 0.05 for a model without logits.

Examples:
  gr00t-bench plan HuggingFaceTB/SmolLM2-135M-Instruct --max-kl 0.01 --tuned --out plan.toml
  gr00t-bench plan path/to/gr00t --inputs observations.safetensors --tuned --out plan.toml
  gr00t-bench model HuggingFaceTB/SmolLM2-135M-Instruct --sweep plan.toml --backend device"
)]
pub struct PlanArgs {
    #[command(flatten)]
    model: ModelOptions,

    /// Other input, of the same kind as --text, --image or --inputs, on which the plan must also
    /// meet the budget [default: a built-in sample, or the last third of a GR00T's observations]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    held_out: Vec<PathBuf>,

    #[command(flatten)]
    budget: StatedGate<ModelBudget>,

    #[command(flatten)]
    run: RunOptions,
}

pub fn run(mut args: PlanArgs) -> Result<Outcome> {
    let (file, uniform) = args.model.sweep()?;
    let stated = args.budget.over(&file.gate)?;
    let mut settled = args.model.settled(&args.run.backend.device);
    settled["held_out"] = args.held_out.iter().map(|path| path.to_string_lossy()).collect();
    // The search starts again, and a policy's finished frames then answer it at once.
    let resume = std::mem::take(&mut args.run.resume);
    let mut planning = COMMAND.begin(&mut args.run, file.run, stated.clone())?;
    let session = &mut planning.session;

    let seed = session.conditions.seed;
    let policy = args.model.policy.input(Some(&session.out), resume)?;
    let share = FrameShare { is_split: args.held_out.is_empty(), is_held_out: false };
    let sources = ModelSources { share, ..args.model.sources(&session.conditions, &policy) };
    let mut subject = sources.open()?;
    ensure!(
        !resume || subject.is_policy,
        "plan is one search, and takes --resume only for a whole GR00T"
    );
    check_gate(&subject, &args.budget.0, &file.gate.0)?;
    session.conditions.gate = budget(&stated, &subject);
    let (held_out, name) = held_out(sources, &args.held_out, &subject, seed)?;
    let own_notes = held_out
        .notes
        .iter()
        .filter(|note| !args.held_out.is_empty() && !subject.notes.contains(note));
    let own_notes: Vec<_> = own_notes.map(|note| format!("for --held-out, {note}")).collect();
    subject.notes.extend(own_notes);
    let size = held_out.tokens.map(|tokens| format!(" of {tokens} tokens"));
    let size = size.or(subject.is_policy.then(|| ", on other seeds".into())).unwrap_or_default();

    let gate = replaying_gate(&session.conditions.gate, &subject);
    let shown = announce(&subject.notes, |_| true);
    let mut job = NetworkJob::new(subject, uniform, session.conditions.clone(), None)?;
    job.find_plan(held_out, name + &size)?;
    let report = session.execute(&mut job, &args.model, settled)?.map(shown);
    policy.journal.remove();
    planning.finish(report, &job, VariantFile { gate, ..Default::default() })
}

/// Returns the gate of the plan's sweep file: the `budget`, with `model`'s own limits lifted.
fn replaying_gate(budget: &Limits, subject: &WholeModel) -> StatedGate<ModelGate> {
    let defaults = ModelGate::DEFAULTS.iter();
    let binding = defaults.filter(|&&(own, limit)| limit.is_some() && subject.lacks(own).is_none());
    let lifted = binding.map(|&(own, _)| (own, if own == Measure::Pcc { 0.0 } else { NO_LIMIT }));
    StatedGate::new(lifted.chain(budget.iter()).map(|(own, limit)| (own, Some(limit))).collect())
}

/// Returns the stated limits that can bind, or else the default budget.
fn budget(stated: &Limits, subject: &WholeModel) -> Limits {
    let binds =
        |&(measure, limit): &(_, f64)| subject.lacks(measure).is_none() && limit != NO_LIMIT;
    let mut limits: Vec<_> = stated.iter().filter(binds).collect();
    if limits.is_empty() {
        let has_logits = subject.lacks(Measure::Kl).is_none();
        let (measure, limit) =
            if has_logits { (Measure::Kl, 0.02) } else { (Measure::RelL2, 0.05) };
        log::info!("note: no budget is given, so it is {} {limit}", measure.flag());
        limits.push((measure, limit));
    }
    limits.into_iter().map(|(measure, limit)| (measure, Some(limit))).collect()
}

/// Returns the model on the held-out input, and the name of that input.
fn held_out(
    sources: ModelSources,
    files: &[PathBuf],
    planned: &WholeModel,
    seed: u64,
) -> Result<(WholeModel, String)> {
    let sources =
        ModelSources { share: FrameShare { is_held_out: true, ..sources.share }, ..sources };
    let source = match (sources.input, files) {
        (_, []) if planned.is_policy => {
            let model = sources.open()?;
            let name = model.input_name.clone();
            return Ok((model, name));
        }
        (_, []) => {
            let [fewest, most] = HELD_OUT_TOKENS;
            let fewest = fewest.min(planned.most_tokens.unwrap_or(fewest));
            let rows = planned.tokens.map(|own| own.clamp(fewest, most));
            let input =
                Some(Source::Sample { sample: Sample::HeldOut, seed: seed.wrapping_add(1) });
            return Ok((
                ModelSources { input, rows, ..sources }.open()?,
                "a built-in sample".into(),
            ));
        }
        (Some(Source::Images(_)), _) => Source::Images(files),
        (Some(Source::Text(_)), [file]) => Source::Text(file),
        (Some(Source::Tensors(_)), [file]) => Source::Tensors(file),
        (Some(Source::Text(_) | Source::Tensors(_)), _) => {
            bail!("--held-out takes several files only with --image")
        }
        _ => bail!(
            "--held-out needs --text, --image or --inputs, which says what kind of file it is"
        ),
    };
    let model = ModelSources { input: Some(source), ..sources }.open();
    let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    Ok((model.context("cannot use --held-out")?, names.join(", ")))
}
