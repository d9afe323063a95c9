//! `gr00t-bench model`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::options::StatedMemory;
use super::outcome::{Outcome, show};
use super::policy::PolicyOptions;
use super::run_options::{RunOptions, as_text};
use super::session::Session;
use super::variants::{VariantOptions, announce};
use crate::metrics::Limits;
use crate::models::transformer::gr00t::Part;
use crate::models::transformer::input::{Sample, Source};
use crate::notes;
use crate::precision::{Variant, VariantFile};
use crate::sweep::gate::StatedGate;
use crate::workload::Check;
use crate::workload::model::{DEFAULT_VARIANTS, ModelGate, ModelSources, WholeModel};
use crate::workload::network::NetworkJob;
use crate::workload::policy::{FrameShare, PolicyInput};

const DEFAULT_OUT: &str = "results/model.json";
const MAX_ROWS: i64 = 1 << 17;
pub(super) const MEMORY_HELP: &str = "Put every tensor in DRAM or in L1 [default: weights in DRAM, and activations in L1 where they fit]";

/// Score and time a transformer's prefill, or a whole GR00T, at each precision variant
#[derive(clap::Args)]
#[command(mut_arg("memory", |flag| flag.hide_default_value(true).help(MEMORY_HELP)))]
#[command(after_help = "Examples:
  gr00t-bench model HuggingFaceTB/SmolLM2-135M-Instruct --text notes.txt
  gr00t-bench model google/vit-base-patch16-224 --image cat.jpg --variants bfp8_HiFi2_fp32acc
  gr00t-bench model path/to/gr00t --inputs observations.safetensors
  gr00t-bench model gr00t-n1.7 --no-check --cameras 2 --image-size 640x480")]
pub struct ModelArgs {
    #[command(flatten)]
    model: ModelOptions,

    /// Give times alone, from the config, without reading any weights
    #[arg(long, conflicts_with_all = ["text", "image", "inputs", "seeds", "save_outputs"])]
    no_check: bool,

    /// Write the outputs to DIR/reference.safetensors and DIR/VARIANT.safetensors
    #[arg(long, value_name = "DIR")]
    save_outputs: Option<PathBuf>,

    #[command(flatten)]
    gate: StatedGate<ModelGate>,

    #[command(flatten)]
    memory: StatedMemory,

    #[command(flatten)]
    run: RunOptions,
}

#[derive(clap::Args, Serialize)]
pub(super) struct ModelOptions {
    /// A folder or a Hugging Face id[@revision] of a Llama, Qwen2, Qwen3, ViT, SigLIP or GR00T.
    /// gr00t-n1.6 and gr00t-n1.7 need no download. With --no-check, a config.json will do
    source: String,

    /// Run only this part of a GR00T: vision, llm or dit
    #[arg(long, value_name = "NAME")]
    part: Option<Part>,

    /// A text for the model's own tokenizer [default: a built-in sample]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "inputs"])]
    #[serde(serialize_with = "as_text")]
    text: Option<PathBuf>,

    /// PNG or JPEG images, prepared as the model's preprocessor config says
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "inputs")]
    #[serde(skip)]
    image: Vec<PathBuf>,

    /// A tensor file: input_ids, pixel_values, observations, or a DiT's taps
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "as_text")]
    inputs: Option<PathBuf>,

    /// The number of tokens; a longer text is cut [default: the input's, or 512 with --no-check]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_ROWS))]
    rows: Option<u32>,

    #[command(flatten)]
    #[serde(flatten)]
    variants: VariantOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub policy: PolicyOptions,
}

impl ModelOptions {
    /// Returns the sweep file, and the variants that are chosen from it.
    pub fn sweep(&self) -> Result<(VariantFile<ModelGate>, Vec<Variant>)> {
        let (file, variants) = self.variants.load(DEFAULT_VARIANTS)?;
        ensure!(
            file.blocks.is_none() && file.timesteps.is_none(),
            "the sweep's `blocks` and `timesteps` are for dit-block; a model always runs whole"
        );
        Ok((file, variants))
    }

    pub fn images(&self) -> Vec<String> {
        self.image.iter().map(|path| path.display().to_string()).collect()
    }

    /// Without a `seed` for the built-in sample, there is no input at all.
    pub fn sources<'a>(
        &'a self,
        seed: Option<u64>,
        memory: &StatedMemory,
        policy: &'a PolicyInput,
    ) -> ModelSources<'a> {
        let images = (!self.image.is_empty()).then_some(Source::Images(&self.image));
        let stated = self.text.as_deref().map(Source::Text).or(images);
        let stated = stated.or(self.inputs.as_deref().map(Source::Tensors));
        let input =
            seed.map(|seed| stated.unwrap_or(Source::Sample { sample: Sample::Main, seed }));
        let rows = self.rows.map(|rows| rows as usize);
        ModelSources {
            model: &self.source,
            part: self.part,
            input,
            rows,
            tries_l1: memory.0.is_none(),
            policy,
            share: FrameShare::default(),
            seed: seed.unwrap_or(0),
        }
    }
}

/// Refuses a flag that limits a figure which the subject lacks. A sweep file may serve other models.
pub(super) fn check_gate(subject: &WholeModel, flags: &Limits, file: &Limits) -> Result<()> {
    for (measure, _) in flags.iter() {
        if let Some(why) = subject.lacks(measure) {
            bail!("{} cannot be checked {why}", measure.flag());
        }
    }
    for (measure, _) in file.iter() {
        if let Some(why) = subject.lacks(measure) {
            notes::no_effect(format_args!("the sweep's {measure}"), why);
        }
    }
    Ok(())
}

pub fn run(args: ModelArgs) -> Result<Outcome> {
    let (file, variants) = args.model.sweep()?;
    let gate = args.gate.over(&file.gate)?;
    let check = if args.no_check { Check::None } else { Check::Full };
    let session = Session::new(&args.run, DEFAULT_OUT, file.run, gate, check)?;
    let conditions = session.conditions.clone();

    let policy =
        args.model.policy.input((!args.run.list).then_some(&session.out), args.run.resume)?;
    let seed = (!args.no_check).then_some(conditions.seed);
    let subject = args.model.sources(seed, &args.memory, &policy).open()?;
    check_gate(&subject, &args.gate.0, &file.gate.0)?;
    for (measure, _) in args.gate.0.iter().filter(|_| args.no_check) {
        notes::no_effect(measure.flag(), "when accuracy is not checked");
    }

    let settled = json!({
        "image": args.model.images(),
        "memory": args.memory.0.map(|_| args.run.backend.device.memory),
        "no_check": args.no_check,
        "save_outputs": args.save_outputs.as_ref().map(|path| path.to_string_lossy()),
    });
    let shown = announce(&subject.notes, |_| true);
    let mut job = NetworkJob::new(subject, variants, conditions, args.save_outputs)?;
    if !args.run.list {
        job.prepare()?;
    }
    let report = session.execute(&mut job, &args.model, settled)?;
    policy.journal.remove();
    show(report.map(shown), args.run.verbose, |_| true)
}
