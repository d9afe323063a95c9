//! `gr00t-bench attention`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use super::axes::{axis, switches};
use super::outcome::{Outcome, show};
use super::run_options::RunOptions;
use super::session::Session;
use crate::backend::device::lossy_path;
use crate::hardware::{DType, Fidelity};
use crate::names::List;
use crate::output;
use crate::record::AttentionShape;
use crate::sweep::axes::axis_of;
use crate::sweep::file::Size;
use crate::sweep::gate::StatedGate;
use crate::tensor::files::SAVED_OUTPUTS;
use crate::workload::Check;
use crate::workload::attention::{
    AttentionAxes, AttentionCase, AttentionGate, AttentionSweepFile, ChunkRows, OwnQkv,
};

/// Check and time attention at each fidelity, K/V dtype and chunk size
#[derive(clap::Args, Serialize)]
#[command(after_help = "Examples:
  gr00t-bench attention --groups gr00t
  gr00t-bench attention --shape 16x256x64 --fidelities HiFi2,HiFi4 --k-chunks 128,256
  gr00t-bench attention --shape 16x512x128 --causal --kv-heads 8 --exp-approx both
  gr00t-bench attention --inputs qkv.safetensors --min-cosine 0.9999")]
pub struct AttentionArgs {
    /// A sweep file [default: the built-in sweeps/attention.toml]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    sweep: Option<PathBuf>,

    /// The sweep's shape groups to run; the built-in ones are small, gr00t and large [default: all]
    #[arg(long, value_name = "LIST")]
    groups: Option<List<String>>,

    /// A shape of your own, with a fourth size if the keys differ in number; may be repeated
    #[arg(long, value_name = "HEADSxSEQxHEAD_DIM")]
    shape: Vec<AttentionShape>,

    /// A safetensors or .pt file with q, k and v of [heads, seq, head_dim], to run in place of the groups
    #[arg(long, value_name = "FILE", conflicts_with_all = ["groups", "shape"])]
    #[serde(serialize_with = "lossy_path")]
    inputs: Option<PathBuf>,

    /// Whether a query sees only the keys up to its own: true, false or both [default: the sweep's]
    #[arg(long, alias = "is-causal", value_name = "LIST", value_parser = switches)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    causal: Option<List<bool>>,

    /// The heads of K and V, which neighbouring heads share [default: the sweep's, or one for each]
    ///
    /// Each must divide the number of heads.
    #[arg(long, value_name = "LIST", conflicts_with = "inputs")]
    #[serde(skip_serializing_if = "Option::is_none")]
    kv_heads: Option<List<Size>>,

    /// Of LoFi, HiFi2, HiFi3 and HiFi4 [default: the sweep's]
    #[arg(long, visible_alias = "fidelity", value_name = "LIST")]
    fidelities: Option<List<Fidelity>>,

    /// Whether to accumulate in 32 bits: true, false or both [default: the sweep's]
    #[arg(long, value_name = "LIST", value_parser = switches)]
    fp32_acc: Option<List<bool>>,

    /// The formats of K and V, of bf16, bfp8 and bfp4 [default: the sweep's]
    ///
    /// They are converted on the host.
    #[arg(long, visible_alias = "dtypes", value_name = "LIST")]
    kv_dtypes: Option<List<DType>>,

    /// Queries in a chunk, in multiples of 32 [default: the sweep's]
    #[arg(long, value_name = "LIST")]
    q_chunks: Option<List<ChunkRows>>,

    /// Keys in a chunk, in multiples of 32 [default: the sweep's]
    #[arg(long, value_name = "LIST")]
    k_chunks: Option<List<ChunkRows>>,

    /// ttnn's math_approx_mode: true, false or both [default: the sweep's]
    #[arg(long, alias = "math-approx-mode", value_name = "LIST", value_parser = switches)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    math_approx: Option<List<bool>>,

    /// ttnn's exp_approx_mode: true, false or both [default: the sweep's]
    #[arg(long, alias = "exp-approx-mode", value_name = "LIST", value_parser = switches)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    exp_approx: Option<List<bool>>,

    /// How much of a large made-up shape the emulator scores: sample or full
    #[arg(long, value_name = "HOW", default_value = "sample")]
    check: Check,

    /// Write each case's whole [seq, heads x head_dim] output to a safetensors file in this folder
    #[arg(long, value_name = "DIR")]
    #[serde(serialize_with = "lossy_path")]
    save_outputs: Option<PathBuf>,

    #[command(flatten)]
    #[serde(skip)]
    gate: StatedGate<AttentionGate>,

    #[command(flatten)]
    #[serde(skip)]
    run: RunOptions,
}

pub fn run(args: AttentionArgs) -> Result<Outcome> {
    ensure!(
        args.check != Check::None,
        "attention always checks accuracy; use --check sample or full"
    );
    let sweep = AttentionSweepFile::load(args.sweep.as_deref())?;
    let gate = args.gate.over(&sweep.gate)?;
    let inputs = args.inputs.as_deref().map(OwnQkv::read).transpose()?.map(Arc::new);
    let shapes = inputs.as_ref().map_or(args.shape.clone(), |inputs| vec![inputs.shape]);
    let groups = args.groups.as_ref().map_or(&[][..], |List(names)| names);
    let flags = AttentionAxes {
        kv_heads: axis_of(inputs.as_ref().map(|inputs| Size(inputs.tensors[1].batch())))
            .or(axis(&args.kv_heads)),
        causal: axis(&args.causal),
        math_approx_mode: axis(&args.math_approx),
        exp_approx_mode: axis(&args.exp_approx),
        kv_dtype: axis(&args.kv_dtypes),
        fidelity: axis(&args.fidelities),
        fp32_acc: axis(&args.fp32_acc),
        q_chunk: axis(&args.q_chunks),
        k_chunk: axis(&args.k_chunks),
    };
    let mut cases = sweep.cases(groups, &shapes, &flags)?;
    cases.iter_mut().for_each(|case| case.inputs.clone_from(&inputs));

    let check = if args.save_outputs.is_some() { Check::Full } else { args.check };
    let session = Session::new(&args.run, "results/attention.json", sweep.run, gate, check)?;
    let mut workload = AttentionCase::sweep(cases, session.conditions.clone())?;
    workload.save_outputs.clone_from(&args.save_outputs);
    let paths = workload.rows.iter().filter_map(|row| workload.output_path(row));
    output::claim_all(paths.filter(|_| !args.run.list), SAVED_OUTPUTS).context("--save-outputs")?;
    show(session.execute(&mut workload, &args, Value::Null)?, args.run.verbose, |_| true)
}
