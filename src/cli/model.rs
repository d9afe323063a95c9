//! `gr00t-bench model`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::options::{NOT_CHECKED, warn_of_unused};
use super::outcome::{Outcome, show};
use super::policy::PolicyOptions;
use super::run_options::RunOptions;
use super::session::Session;
use super::variants::{VariantOptions, announce};
use crate::backend::device::{DeviceOptions, lossy_path};
use crate::metrics::Limits;
use crate::models::transformer::gr00t::Part;
use crate::models::transformer::input::{Sample, Source};
use crate::notes;
use crate::precision::{Variant, VariantFile};
use crate::sweep::gate::StatedGate;
use crate::workload::model::{DEFAULT_VARIANTS, ModelGate, ModelSources, WholeModel};
use crate::workload::network::NetworkJob;
use crate::workload::policy::{FrameShare, PolicyInput};
use crate::workload::{Check, Conditions};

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
    run: RunOptions,
}

#[derive(clap::Args, Serialize)]
pub(super) struct ModelOptions {
    /// A folder or a Hugging Face id[@revision] of a Llama, Qwen2, Qwen3, ViT, SigLIP or GR00T.
    /// gr00t-n1.6 and gr00t-n1.7 need no download. With --no-check, a config.json will do
    source: String,

    /// Run only this part of a GR00T: vision, llm or dit
    ///
    /// vision is the tower without the projector, on images. llm is the layers that GR00T keeps, on
    /// token ids without images. dit is one denoising step and the hoisted K and V, on taps from
    /// --inputs or made-up values.
    #[arg(long, value_name = "NAME")]
    part: Option<Part>,

    /// A text for the model's own tokenizer [default: a built-in sample]
    ///
    /// tokenizer.json turns it into one sequence, with no chat template.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "inputs"])]
    #[serde(serialize_with = "lossy_path")]
    text: Option<PathBuf>,

    /// PNG or JPEG images, prepared as the model's preprocessor config says
    ///
    /// That config is preprocessor_config.json. The default is a built-in picture.
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "inputs")]
    #[serde(skip)]
    image: Vec<PathBuf>,

    /// A tensor file: input_ids, pixel_values, observations, or a DiT's taps
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    inputs: Option<PathBuf>,

    /// The number of tokens; a longer text is cut [default: the input's, or 512 with --no-check]
    ///
    /// For a GR00T without --inputs, these are the made-up prompt's tokens, with its images.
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

    /// Returns what the report's `args` say beyond the flags. `memory` is null unless it was stated.
    pub fn settled(&self, device: &DeviceOptions) -> Value {
        json!({
            "image": Vec::from_iter(self.image.iter().map(|path| path.to_string_lossy())),
            "memory": device.stated_memory().map(|_| device.memory),
        })
    }

    pub fn sources<'a>(
        &'a self,
        conditions: &Conditions,
        policy: &'a PolicyInput,
    ) -> ModelSources<'a> {
        // Times alone need no input, not even the built-in sample.
        let seed = (conditions.check != Check::None).then_some(conditions.seed);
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
            tries_l1: !conditions.keeps_memory,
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
    let subject = args.model.sources(&conditions, &policy).open()?;
    check_gate(&subject, &args.gate.0, &file.gate.0)?;
    if args.no_check {
        warn_of_unused(&args.gate.0, NOT_CHECKED);
    }

    let mut settled = args.model.settled(&args.run.backend.device);
    settled["no_check"] = args.no_check.into();
    settled["save_outputs"] = args.save_outputs.as_ref().map(|path| path.to_string_lossy()).into();
    let shown = announce(&subject.notes, |_| true);
    let mut job = NetworkJob::new(subject, variants, conditions, args.save_outputs)?;
    if !args.run.list {
        job.prepare()?;
    }
    let report = session.execute(&mut job, &args.model, settled)?;
    policy.journal.remove();
    show(report.map(shown), args.run.verbose, |_| true)
}
