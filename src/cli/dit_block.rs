//! `gr00t-bench dit-block`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::options::{possibly_empty_path, warn_of_unused};
use super::outcome::{Outcome, show};
use super::run_options::{BackendChoice, RunOptions};
use super::session::Session;
use super::variants::{VariantOptions, announce};
use crate::names::List;
use crate::notes;
use crate::precision::{Blocks, Variant, VariantFile};
use crate::sweep::gate::StatedGate;
use crate::workload::Check;
use crate::workload::dit::{DEFAULT_VARIANTS, DitSources, DitSubject, Scope};
use crate::workload::network::{NetworkJob, Subject};

const DEFAULT_OUT: &str = "results/mb2_bfp8_dit_block.json";

/// Score and time GR00T's DiT blocks at each precision variant
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench dit-block --variants bfp8_HiFi2_fp32acc
  gr00t-bench dit-block --checkpoint nvidia/GR00T-N1.6-3B --golden golden/fp32_math/tensors
  gr00t-bench dit-block --variants bfp8_HiFi2_fp32acc --blocks 0-31 --chain --timesteps 0,750")]
pub struct DitBlockArgs {
    #[command(flatten)]
    model: DitOptions,

    /// A folder of taps from GR00T's own bf16 run, to compare with as well
    #[arg(long, value_name = "DIR", env = "GR00T_BENCH_GOLDEN_BF16", value_parser = possibly_empty_path())]
    golden_bf16: Option<PathBuf>,

    /// Feed each block the output of the one before, and report the error by depth
    ///
    /// All blocks then run by default, the head follows the last, and the gate judges the final
    /// output. Without it, each block takes the golden output of the one before, and the gate
    /// judges every block.
    #[arg(long)]
    chain: bool,

    /// Only check the f64 reference against the taps; the report's name ends in _cpu_only.json
    #[arg(long)]
    cpu_only: bool,

    /// Write each variant's outputs to DIR/VARIANT.safetensors
    #[arg(long, value_name = "DIR", conflicts_with = "cpu_only")]
    save_outputs: Option<PathBuf>,

    #[command(flatten)]
    gate: StatedGate,

    #[command(flatten)]
    run: RunOptions,
}

// `dit-plan` shares these flags.
#[derive(clap::Args, Serialize)]
pub(super) struct DitOptions {
    #[command(flatten)]
    #[serde(flatten)]
    variants: VariantOptions,

    /// A checkpoint's folder or file, or a Hugging Face id[@revision] [default: made-up weights]
    ///
    /// Made-up weights have the sizes of N1.6, and follow from --seed.
    #[arg(long, value_name = "SOURCE", env = "GR00T_BENCH_CHECKPOINT")]
    checkpoint: Option<String>,

    /// A folder of fp32 taps, as .pt or safetensors files [default: made-up inputs]
    ///
    /// Without taps, the f64 reference gives the golden outputs.
    #[arg(long, value_name = "DIR", env = "GR00T_BENCH_GOLDEN", value_parser = possibly_empty_path())]
    #[serde(skip)]
    golden: Option<PathBuf>,

    /// Blocks to run, such as 0-31 or 2,4-5 [default: 0-1, or all of them in a chain]
    #[arg(long, value_name = "LIST")]
    blocks: Option<Blocks>,

    /// Timesteps to run, such as 0,250,500,750; without --blocks, the whole DiT in a chain
    ///
    /// The run repeats at each timestep, and the gate judges every one.
    #[arg(long, value_name = "LIST")]
    timesteps: Option<List<u32>>,
}

fn if_given(path: &Option<PathBuf>) -> Option<PathBuf> {
    path.clone().filter(|path| !path.as_os_str().is_empty())
}

impl DitOptions {
    pub fn sweep(&self) -> Result<(VariantFile, Vec<Variant>)> {
        self.variants.load(DEFAULT_VARIANTS)
    }

    pub fn sources(&self, seed: u64) -> DitSources {
        let checkpoint = self.checkpoint.clone().filter(|source| !source.is_empty());
        DitSources { checkpoint, golden: if_given(&self.golden), golden_bf16: None, seed }
    }

    /// Lays the flags over the sweep file's own choices.
    pub fn scope(&self, file: &VariantFile, chain: bool) -> Scope {
        Scope {
            blocks: self.blocks.clone().or_else(|| file.blocks.clone()),
            chain: chain || file.chain,
            timesteps: self.timesteps.clone().map(|list| list.0).or_else(|| file.timesteps.clone()),
        }
    }
}

/// Returns what the report's `args` say beyond the flags.
pub(super) fn settled(
    subject: &DitSubject,
    sources: &DitSources,
    saved: &Option<PathBuf>,
) -> Value {
    let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    json!({
        "golden": text(&sources.golden),
        "golden_bf16": text(&sources.golden_bf16),
        "save_outputs": text(saved),
        "blocks": subject.problem.blocks,
        "chain": subject.problem.chain,
    })
}

pub fn run(mut args: DitBlockArgs) -> Result<Outcome> {
    let (file, mut variants) = args.model.sweep()?;
    let gate = args.gate.over(&file.gate)?;
    if args.cpu_only {
        let why = "with --cpu-only";
        if args.run.backend.backend == BackendChoice::Device {
            notes::no_effect("--backend device", why);
        }
        args.model.variants.warn_if_stated(why);
        warn_of_unused(&args.gate.0, why);
        variants.clear();
        args.run.backend.backend = BackendChoice::Emulator;
        args.run.out = Some(cpu_only_path(args.run.out.as_deref().unwrap_or(DEFAULT_OUT.as_ref())));
    }
    let session = Session::new(&args.run, DEFAULT_OUT, file.run, gate, Check::Full)?;
    let conditions = session.conditions.clone();

    let sources = DitSources {
        golden_bf16: if_given(&args.golden_bf16),
        ..args.model.sources(conditions.seed)
    };
    let subject = DitSubject::open(sources.clone(), args.model.scope(&file, args.chain))?;
    let mut settled = settled(&subject, &sources, &args.save_outputs);
    settled["cpu_only"] = args.cpu_only.into();
    let mut job = NetworkJob::new(subject, variants, conditions, args.save_outputs)?;
    if !args.run.list {
        job.prepare()?;
    }
    let shown = announce(&job.subject.describe().notes, |note| note.starts_with("warning"));
    let report = session.execute(&mut job, &args.model, settled)?;
    show(report.map(shown), args.run.verbose, |_| job.subject.matches_taps())
}

/// Keeps a check of the reference from replacing a device's results.
fn cpu_only_path(out: &Path) -> PathBuf {
    match out.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) {
        Some(stem) => out.with_file_name(format!("{stem}_cpu_only.json")),
        None => out.into(),
    }
}
