//! `gr00t-bench batched-gemm`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::axes::{ComputeFlags, axis};
use super::options::CheckOptions;
use super::outcome::{Outcome, show};
use super::run_options::RunOptions;
use super::session::Session;
use crate::backend::device::lossy_path;
use crate::hardware::DType;
use crate::names::List;
use crate::record::{Layout, Method};
use crate::sweep::axes::axis_of;
use crate::sweep::file::{Size, distinct, parse_sizes};
use crate::sweep::gate::StatedGate;
use crate::views::console;
use crate::views::tables;
use crate::workload::gemm::{BatchAxes, GemmCase, GemmGate, GemmSweepFile};

/// Check and time b products of [m, k] by [n, k] transposed, in four ways
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench batched-gemm
  gr00t-bench batched-gemm -b 16 4 -s 1,1280,8192 64,1024,4096 -l mbn --markdown")]
pub struct BatchedGemmArgs {
    /// A sweep file of your own; flags override it [default: the built-in sweep]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    sweep: Option<PathBuf>,

    /// Weight dtypes: bf16, bfp8, bfp4 [default: bf16]
    #[arg(short, long, value_name = "DTYPE", num_args = 1..)]
    dtype: Vec<List<DType>>,

    /// Batch sizes [default: 16 8 4 2]
    #[arg(short, long, value_name = "B", num_args = 1..)]
    batch: Vec<List<Size>>,

    /// Shapes [default: m from 1 to 8192, with n 1024 and k 4096]
    #[arg(short = 's', long, value_name = "M,N,K", num_args = 1.., value_parser = parse_sizes::<3>)]
    mnk: Vec<[usize; 3]>,

    /// Layouts of the input and output: bmn, mbn [default: both]
    #[arg(short, long, value_name = "LAYOUT", num_args = 1..)]
    layout: Vec<List<Layout>>,

    /// Ways to run it: batched, per_entry [default: both]
    ///
    /// batched is one matmul over the whole batch, with ttnn's own config. per_entry is a slice and
    /// a matmul for each entry, then one concatenation; the timing model chooses its config.
    #[arg(long, value_name = "METHOD", num_args = 1..)]
    methods: Vec<List<Method>>,

    #[command(flatten)]
    #[serde(flatten)]
    compute: ComputeFlags,

    /// Print every case in a Markdown table
    #[arg(long)]
    markdown: bool,

    #[command(flatten)]
    #[serde(flatten)]
    check: CheckOptions,

    #[command(flatten)]
    #[serde(skip)]
    gate: StatedGate<GemmGate>,

    #[command(flatten)]
    #[serde(skip)]
    run: RunOptions,
}

pub fn run(args: BatchedGemmArgs) -> Result<Outcome> {
    let sweep = GemmSweepFile::load(args.sweep.as_deref())?;
    let (gate, check) = (args.gate.over(&sweep.gate)?, args.check.check(&args.gate.0));
    let session = Session::new(&args.run, "results/batched_gemm.json", sweep.run, gate, check)?;
    let flags = BatchAxes {
        dtype: axis(&args.dtype),
        layout: axis(&args.layout),
        batch: axis(&args.batch),
        mnk: axis_of(args.mnk.iter().map(|sizes| sizes.map(Size))),
        preset: axis(&args.compute.presets),
        fidelity: axis(&args.compute.fidelities),
        fp32_acc: axis(&args.compute.fp32_acc),
        packer_l1_acc: axis(&args.compute.packer_l1_acc),
        method: axis(&args.methods),
    };
    let cases = flags.cases(&sweep.axes)?;
    let settled = json!({
        "dtype": distinct(cases.iter().map(|case| case.matmul.w_dtype)),
        "batch": distinct(cases.iter().map(|case| case.b)),
        "mnk": distinct(cases.iter().map(|GemmCase { matmul, .. }| [matmul.m, matmul.n, matmul.k])),
        "layout": distinct(cases.iter().map(|case| case.layout)),
        "methods": distinct(cases.iter().map(|case| case.method)),
    });
    let mut workload = GemmCase::sweep(cases, session.conditions.clone())?;
    match session.execute(&mut workload, &args, settled)? {
        Some(report) if args.markdown => {
            console::print(tables::markdown(&report))?;
            Ok(Outcome::passed_if(report.passed()))
        }
        report => show(report, args.run.verbose, |_| true),
    }
}
