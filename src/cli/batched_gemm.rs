//! `gr00t-bench batched-gemm`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::options::{CheckOptions, GateOptions, RunOptions};
use super::run::{Session, recorded_args};
use super::{Outcome, stated};
use crate::console;
use crate::hardware::DType;
use crate::metrics::Gate;
use crate::names::List;
use crate::sweep::axes::ComputeFlags;
use crate::sweep::file::{Axis, Limit, Size, distinct, parse_sizes};
use crate::sweep::gemm::{GemmAxes, GemmFile};
use crate::views::tables;
use crate::workload::gemm::{BatchedGemm, Layout, Method, Settings};
use crate::workload::matmul::Check;

const DEFAULT_MAX_ERR: f64 = 0.05;

/// Check and time b products of [m, k] by [n, k] transposed, in two layouts and two ways
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench batched-gemm
  gr00t-bench batched-gemm -b 16 4 -s 1,1280,8192 64,1024,4096 -l mbn --markdown")]
pub struct Args {
    /// A sweep file of your own; flags override it [default: the built-in sweep]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    sweep: Option<PathBuf>,

    /// Weight dtypes: bf16, bfp8, bfp4 [default: bf16]
    #[arg(short, long, value_name = "DTYPE", num_args = 1..)]
    #[serde(skip)]
    dtype: Vec<List<DType>>,

    /// Batch sizes [default: 16 8 4 2]
    #[arg(short, long, value_name = "B", num_args = 1..)]
    #[serde(skip)]
    batch: Vec<List<Size>>,

    /// Shapes [default: m from 1 to 8192, with n 1024 and k 4096]
    #[arg(short = 's', long, value_name = "M,N,K", num_args = 1.., value_parser = parse_sizes::<3>)]
    #[serde(skip)]
    mnk: Vec<[usize; 3]>,

    /// Layouts of the input and output: bmn, mbn [default: both]
    #[arg(short, long, value_name = "LAYOUT", num_args = 1..)]
    #[serde(skip)]
    layout: Vec<List<Layout>>,

    /// Ways to run it: batched, per_entry [default: both]
    #[arg(long, value_name = "METHOD", num_args = 1..)]
    #[serde(skip)]
    methods: Vec<List<Method>>,

    #[command(flatten)]
    #[serde(flatten)]
    compute: ComputeFlags,

    /// The largest share of elements outside rtol = atol = 0.01 [default: 0.05]
    #[arg(long, value_name = "SHARE")]
    max_err: Option<Limit>,

    /// Print the summary as a Markdown table
    #[arg(long)]
    markdown: bool,

    #[command(flatten)]
    #[serde(flatten)]
    check: CheckOptions,

    #[command(flatten)]
    #[serde(skip)]
    gate: GateOptions,

    #[command(flatten)]
    #[serde(skip)]
    run: RunOptions,
}

pub fn run(args: Args) -> Result<Outcome> {
    let sweep = GemmFile::load(args.sweep.as_deref())?;
    let session = Session::new(&args.run, "results/batched_gemm.json", &sweep.run)?;
    let flags = GemmAxes {
        dtype: joined(&args.dtype),
        layout: joined(&args.layout),
        batch: joined(&args.batch),
        mnk: given(args.mnk.iter().map(|sizes| sizes.map(Size)).collect()),
        method: joined(&args.methods),
        ..GemmAxes::default()
    };
    let cases = sweep.cases(&flags, args.compute.axes())?;
    let settings = Settings {
        seed: session.seed,
        gate: args.gate.over(sweep.gate.over(Gate::DEFAULT)?)?,
        max_err: args.max_err.or(sweep.max_err).map_or(DEFAULT_MAX_ERR, |Limit(share)| share),
        check: args.check.check(),
        card: session.card.clone(),
        grid: session.grid,
        validate: session.validate,
    };
    let shapes = || cases.iter().map(|case| case.shape);
    let settled = json!({
        "sweep": args.sweep.as_ref().map(|path| path.to_string_lossy()),
        "dtype": distinct(cases.iter().map(|case| case.dtype)),
        "batch": distinct(shapes().map(|shape| shape.b)),
        "mnk": distinct(shapes().map(|shape| [shape.m, shape.n, shape.k])),
        "layout": distinct(shapes().map(|shape| shape.layout)),
        "methods": distinct(cases.iter().map(|case| case.method)),
        "max_err": settings.max_err,
    });
    let recorded = recorded_args(&args, settled, settings.gate);
    stated::check_gate(&args.gate, settings.check);
    if args.max_err.is_some() && settings.check == Check::None {
        stated::no_effect("--max-err", "when accuracy is not checked");
    }
    let (count, backend) = (cases.len(), session.backend_kind());
    let mut workload = BatchedGemm::new(cases, settings, backend)?;
    session.check_memory(count, workload.peak_bytes(backend))?;
    let Some(report) = session.execute(&mut workload, recorded)? else {
        return Ok(Outcome::Passed);
    };
    console::print(if args.markdown {
        tables::gemm::markdown(&report)
    } else {
        tables::render(&report)
    })?;
    Ok(Outcome::passed_if(report.passed()))
}

fn given<T>(values: Vec<T>) -> Option<Axis<T>> {
    (!values.is_empty()).then_some(Axis(values))
}

/// A flag's values, whether they came apart or with commas between.
fn joined<T: Clone>(lists: &[List<T>]) -> Option<Axis<T>> {
    given(lists.iter().flat_map(|List(values)| values.clone()).collect())
}
