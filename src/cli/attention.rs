use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Outcome;
use super::options::RunOptions;
use super::run::Session;
use crate::hardware::{DType, Fidelity};
use crate::names::List;
use crate::record::{Keys, Status, fields};
use crate::sweep::attention::{Axes, Chunk, Sweep};
use crate::sweep::axes::{Switch, switches};
use crate::sweep::file::Axis;
use crate::views::tables;
use crate::workload::attention::{Attention, GateLimits, Inputs, Options, Shape};
use crate::{console, named_enum, output};

named_enum! {
    enum Coverage as "check" {
        Sample = "sample",
        Full = "full",
    }
}

/// Check and time a DiT's non-causal attention at each fidelity, K/V dtype and chunk size
#[derive(clap::Args, Serialize)]
#[command(after_help = "Examples:
  gr00t-bench attention --groups gr00t
  gr00t-bench attention --shape 16x256x64 --fidelities HiFi2,HiFi4 --k-chunks 128,256
  gr00t-bench attention --inputs qkv.safetensors --min-cosine 0.9999")]
pub struct Args {
    /// A sweep file [default: the built-in sweeps/attention.toml]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    sweep: Option<PathBuf>,

    /// The sweep's shape groups to run; the built-in ones are small, gr00t and large [default: all]
    #[arg(long, value_name = "LIST")]
    groups: Option<List<String>>,

    /// A shape of your own, with a fourth size if the keys differ in number; may be repeated
    #[arg(long, value_name = "HEADSxSEQxHEAD_DIM")]
    shape: Vec<Shape>,

    /// A safetensors or .pt file with q, k and v of [heads, seq, head_dim], to run in place of the groups
    #[arg(long, value_name = "FILE", conflicts_with_all = ["groups", "shape"])]
    #[serde(skip)]
    inputs: Option<PathBuf>,

    /// Of LoFi, HiFi2, HiFi3 and HiFi4 [default: the sweep's]
    #[arg(long, visible_alias = "fidelity", value_name = "LIST")]
    fidelities: Option<List<Fidelity>>,

    /// Whether to accumulate in 32 bits: true, false or both [default: the sweep's]
    #[arg(long, value_name = "LIST", value_parser = switches)]
    fp32_acc: Option<List<Switch>>,

    /// The formats of K and V, of bf16, bfp8 and bfp4 [default: the sweep's]
    #[arg(long, visible_alias = "dtypes", value_name = "LIST")]
    kv_dtypes: Option<List<DType>>,

    /// Queries in a chunk, in multiples of 32 [default: the sweep's]
    #[arg(long, value_name = "LIST")]
    q_chunks: Option<List<Chunk>>,

    /// Keys in a chunk, in multiples of 32 [default: the sweep's]
    #[arg(long, value_name = "LIST")]
    k_chunks: Option<List<Chunk>>,

    /// How much of a large made-up shape the emulator scores: sample or full
    #[arg(long, value_name = "HOW", default_value = "sample")]
    check: Coverage,

    /// Write each case's whole [seq, heads x head_dim] output to a safetensors file in this folder
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    save_outputs: Option<PathBuf>,

    #[command(flatten)]
    #[serde(skip)]
    gate: GateLimits,

    #[command(flatten)]
    #[serde(skip)]
    run: RunOptions,
}

impl Args {
    fn axes(&self) -> Axes {
        fn axis<T: Clone>(flag: &Option<List<T>>) -> Option<Axis<T>> {
            flag.clone().map(|List(values)| Axis(values))
        }
        Axes {
            fidelity: axis(&self.fidelities),
            fp32_acc: axis(&self.fp32_acc).map(|Axis(on)| Axis(on.iter().map(|on| on.0).collect())),
            kv_dtype: axis(&self.kv_dtypes),
            q_chunk: axis(&self.q_chunks),
            k_chunk: axis(&self.k_chunks),
        }
    }

    /// The report's `args`, with the gate as settled.
    fn recorded(&self, gate: GateLimits) -> impl Serialize {
        let mut args = fields(self);
        args.extend(fields(gate));
        let paths = [
            ("sweep", &self.sweep),
            ("inputs", &self.inputs),
            ("save_outputs", &self.save_outputs),
        ];
        for (key, path) in paths {
            args.insert(key.into(), path.as_deref().map(|path| path.to_string_lossy()).into());
        }
        args
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let sweep = Sweep::load(args.sweep.as_deref())?;
    let gate = args.gate.over(sweep.gate)?;
    let inputs = args.inputs.as_deref().map(Inputs::read).transpose()?;
    let shapes = inputs.as_ref().map_or(args.shape.clone(), |inputs| vec![inputs.shape]);
    let groups = args.groups.as_ref().map_or(&[][..], |List(names)| names);
    let cases = sweep.cases(groups, &shapes, &args.axes())?;

    let session = Session::new(&args.run, "results/attention.json", &sweep.run)?;
    if let Some(folder) = args.save_outputs.as_ref().filter(|_| !args.run.list) {
        output::check_writable(&folder.join("output.safetensors")).context("--save-outputs")?;
    }
    session.check_memory(cases.len(), Vec::new())?;
    let options = Options {
        gate,
        seed: session.seed,
        grid: session.grid,
        card: session.card.clone(),
        validate: session.validate,
        sample: args.check == Coverage::Sample && args.save_outputs.is_none(),
        inputs: inputs.map(Arc::new),
        save_outputs: args.save_outputs.clone(),
    };
    let mut workload = Attention::new(cases, options);
    workload.output_paths().try_for_each(|path| output::check_unused(&path))?;
    let Some(report) = session.execute(&mut workload, args.recorded(gate))? else {
        return Ok(Outcome::Passed);
    };
    console::print(tables::render(&report))?;
    let baselines_hold =
        report.rows.iter().all(|row| !row.keys.is_baseline() || row.status == Status::Ok);
    Ok(Outcome::passed_if(report.passed() && baselines_hold))
}
