//! `gr00t-bench plan`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::model::{MEMORY_HELP, ModelOptions, check_gate};
use super::options::StatedMemory;
use super::outcome::{Outcome, show};
use super::planning;
use super::run_options::RunOptions;
use crate::backend::emulator::Emulator;
use crate::metrics::{Figure, Limits, Measure};
use crate::models::transformer::input::{Sample, Source};
use crate::sweep::gate::{GateKind, StatedGate};
use crate::workload::model::{ModelSweep, NO_LIMIT, Sources, Subject};

const DEFAULT_OUT: &str = "results/plan.json";
/// Sensitivity is measured on at most this many tokens.
const SAMPLED_TOKENS: usize = 128;
/// The built-in held-out text is as long as the planned one, within these bounds. It is never repeated.
const HELD_OUT_TOKENS: [usize; 2] = [64, 256];

/// Only the limits that the user sets bind.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Budget;

impl GateKind for Budget {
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
    mut_args(planning::flag),
    mut_arg("out", |arg| arg.help(planning::out_help(DEFAULT_OUT))),
    mut_arg("memory", |arg| arg.hide_default_value(true).help(MEMORY_HELP)),
    mut_arg("source", |arg| arg.help("A folder or a Hugging Face id[@revision] of a Llama, Qwen2, Qwen3, ViT, SigLIP or GR00T")),
    after_help = "With no limit, the budget is --max-kl 0.02, or --budget 0.05 for a model without logits.

Examples:
  gr00t-bench plan HuggingFaceTB/SmolLM2-135M-Instruct --max-kl 0.01 --tuned --out plan.toml
  gr00t-bench plan google/vit-base-patch16-224 --image a.jpg b.jpg --held-out c.jpg --budget 0.05
  gr00t-bench model HuggingFaceTB/SmolLM2-135M-Instruct --sweep plan.toml --backend device"
)]
pub struct PlanArgs {
    #[command(flatten)]
    model: ModelOptions,

    /// Other input, of the same kind as --text, --image or --inputs, on which the plan must also
    /// meet the budget [default: a built-in sample, whose figures are only shown]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    held_out: Vec<PathBuf>,

    #[command(flatten)]
    budget: StatedGate<Budget>,

    #[command(flatten)]
    memory: StatedMemory,

    #[command(flatten)]
    run: RunOptions,
}

pub fn run(mut args: PlanArgs) -> Result<Outcome> {
    let (file, uniform) = args.model.sweep()?;
    let stated = args.budget.over(&file.gate)?;
    let settled = json!({
        "image": args.model.images(),
        "held_out": args.held_out.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "memory": args.memory.0.map(|_| args.run.backend.device.memory),
    });
    let (mut session, sweep_path) =
        planning::begin("plan", &mut args.run, DEFAULT_OUT, file.run, stated.clone())?;

    let seed = session.conditions.seed;
    let sources = args.model.sources(Some(seed));
    let subject = Subject::open(sources)?;
    check_gate(&subject, &args.budget.0, &file.gate.0)?;
    session.conditions.gate = budget(&stated, &subject);
    subject.notes.iter().for_each(|note| log::info!("note: {note}"));

    let held_out = held_out(sources, &args.held_out, &subject, seed)?;
    let is_long = subject.tokens.is_some_and(|tokens| tokens > SAMPLED_TOKENS);
    let shorter = Sources { rows: Some(SAMPLED_TOKENS), ..sources };
    let shorter = is_long.then(|| Subject::open(shorter)).transpose()?;
    let conditions = session.conditions.clone();
    let emulator = &mut Emulator::new(conditions.grid);
    let mut sweep = ModelSweep::of(&subject, uniform, conditions, args.memory.0, None)?;
    sweep.find_plan(shorter.as_ref(), &held_out, emulator)?;

    // Only a plan that met its budget has been checked.
    let checked = sweep.findings.as_ref().and_then(|plan| plan.held_out.as_ref());
    let holds = checked.is_some_and(|on| args.held_out.is_empty() || on.trials[0].within_budget);
    let (meets_budget, text) = (checked.is_some(), sweep.sweep_file()?);
    let report = session.execute(&mut sweep, &args.model, settled)?;
    sweep_path.write_if(meets_budget, &text)?;
    show(report, args.run.verbose, |report| holds && planning::plan_is_ok(report))
}

/// Returns the stated limits that can bind, or else the default budget.
fn budget(stated: &Limits, subject: &Subject) -> Limits {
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

fn held_out(sources: Sources, files: &[PathBuf], planned: &Subject, seed: u64) -> Result<Subject> {
    let source = match (sources.input, files) {
        (_, []) => {
            let [fewest, most] = HELD_OUT_TOKENS;
            let fewest = fewest.min(planned.most_tokens.unwrap_or(fewest));
            let rows = planned.tokens.map(|own| own.clamp(fewest, most));
            let input =
                Some(Source::Sample { sample: Sample::HeldOut, seed: seed.wrapping_add(1) });
            return Ok(
                Subject::open(Sources { input, rows, ..sources })?.named("a built-in sample")
            );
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
    let subject = Subject::open(Sources { input: Some(source), ..sources });
    let subject = subject.context("cannot use --held-out")?;
    let own_notes = subject.notes.iter().filter(|note| !planned.notes.contains(note));
    own_notes.for_each(|note| log::info!("note: for --held-out, {note}"));
    let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    Ok(subject.named(&names.join(", ")))
}
