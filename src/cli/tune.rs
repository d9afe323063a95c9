//! `tune`: the fastest legal setting for each shape within an accuracy budget.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::options::{GateOptions, RunOptions};
use super::run::{Session, recorded_args};
use super::{Outcome, stated};
use crate::console;
use crate::hardware::{DType, Family, Fidelity, MatmulCase};
use crate::metrics::Gate;
use crate::models::shapes::Shapes;
use crate::names::List;
use crate::record::Kind;
use crate::sweep::axes::{Axes, ComputeFlags};
use crate::sweep::check_case_count;
use crate::sweep::file::{Axis, Size, distinct, parse_sizes};
use crate::sweep::matmul::MatmulFile;
use crate::tune::{self, Space, Tuning};
use crate::workload::matmul::{
    Check, Distribution, MatmulSettings, Problem, WeightOptions, check_size, peak_bytes, shape_key,
};

/// About how many cases the emulator runs for one shape.
const CASES_PER_SHAPE: usize = 50;

/// Search all legal configs and settings for the fastest that meets an accuracy budget
///
/// The timing model ranks, the emulator rejects what misses the budget, and a card, if there is
/// one, measures the leaders. Without a choice of shapes it tunes those of prefill-matmul.
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench tune --shape 256x1152x4304 --max-rel-l2 0.01
  gr00t-bench tune --groups llm --dtypes bfp8 --top 8 --out llm.json
  gr00t-bench tune --model google/vit-base-patch16-224 --rows 197
  gr00t-bench export results/tune.json --format ttnn > matmul_configs.py")]
pub struct Args {
    /// A shape to tune; may be repeated
    #[arg(long, value_name = "MxKxN", value_parser = parse_sizes::<3>,
        conflicts_with_all = ["groups", "model", "weights", "rows"])]
    shape: Vec<[usize; 3]>,

    /// A sweep file, for its shape groups, gate, grid and seed [default: the built-in sweep]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    sweep: Option<PathBuf>,

    /// The sweep's groups to tune [default: all]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["model", "weights"])]
    groups: Option<List<String>>,

    /// Tune a model's matrices: its checkpoint, its Hugging Face id or its config.json
    #[arg(long, value_name = "SOURCE", requires = "rows", conflicts_with = "weights")]
    model: Option<String>,

    /// Rows (M) for --model, --weights or the groups
    #[arg(long, value_name = "LIST")]
    rows: Option<List<Size>>,

    /// Give every shape a bias, as ttnn.linear has; --model takes that from the model
    #[arg(long)]
    bias: bool,

    /// Made-up inputs: normal, uniform, ones, outliers or integers
    #[arg(long, value_name = "NAME", default_value = "normal", conflicts_with = "activations")]
    distribution: Distribution,

    /// How many leading cases of each shape a card measures
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,

    /// Without a card: sample, or full to score the leaders again on their whole output
    #[arg(long, value_name = "HOW", default_value = "sample")]
    check: Check,

    /// Weight dtypes to search
    #[arg(long, value_name = "LIST", default_value = "bf16,bfp8,bfp4")]
    dtypes: List<DType>,

    /// Activation dtypes to search
    #[arg(long, value_name = "LIST", default_value = "bf16")]
    a_dtypes: List<DType>,

    /// Config families to search
    #[arg(long, value_name = "LIST", default_value = "auto,mcast2d,mcast1d,minimal")]
    families: List<Family>,

    #[command(flatten)]
    #[serde(flatten)]
    compute: ComputeFlags,

    #[command(flatten)]
    #[serde(flatten)]
    tensors: WeightOptions,

    #[command(flatten)]
    #[serde(skip)]
    gate: GateOptions,

    #[command(flatten)]
    #[serde(skip)]
    run: RunOptions,
}

pub fn run(args: Args) -> Result<Outcome> {
    ensure!(
        args.check != Check::None,
        "tune needs accuracy to apply the budget; drop --check none"
    );
    let sweep = MatmulFile::load(args.sweep.as_deref())?;
    let session = Session::new(&args.run, "results/tune.json", &sweep.run)?;
    let gate = args.gate.over(sweep.gate.over(Gate::DEFAULT)?)?;
    let (space, backend) = (args.space(&session), session.backend_kind());
    if args.sweep.is_some() && (sweep.axes != Axes::default() || !sweep.settings.is_empty()) {
        let why = "on tune, whose search is narrowed by flags such as --dtypes and --fidelities";
        stated::no_effect("a sweep's [axes] or [[settings]]", why);
    }
    if args.run.no_validate {
        stated::no_effect("--no-validate", "on tune, which searches only legal configs");
    }
    let (problems, counts) = args.problems(sweep)?;
    check_case_count(&[problems.len(), CASES_PER_SHAPE])?;
    let sampled = args.check.samples_on(backend);
    for problem in &problems {
        MatmulCase::new(problem.dims, DType::Bf16, space.computes[0]).check_limits()?;
        check_size(problem.dims, 1, sampled && problem.inputs.can_be_sampled())?;
    }
    let dtypes = [space.a_dtypes.len(), space.w_dtypes.len()];
    let peak = |problem| (shape_key(problem), peak_bytes(problem, dtypes, sampled));
    session.check_memory(problems.len() * CASES_PER_SHAPE, problems.iter().map(peak).collect())?;

    let (started, count) = (Instant::now(), problems.len());
    let mut screened = Vec::new();
    for (index, problem) in problems.into_iter().enumerate() {
        let shape = shape_key(&problem).replace(char::is_control, " ");
        let runs = counts.get(&shape_key(&problem)).map(|runs| format!(" (count {runs})"));
        console::note(format_args!(
            "searching {}/{count}: {shape}{}",
            index + 1,
            runs.unwrap_or_default()
        ));
        screened.push(tune::screen(problem, &space, gate, session.seed, args.top.into())?);
    }
    let search_s = started.elapsed().as_secs_f64();

    let settings = MatmulSettings {
        kind: Kind::Tune,
        seed: session.seed,
        gate,
        check: args.check,
        card: session.card.clone(),
        validate: session.validate,
        aiclk_mhz: session.card.clock_mhz,
    };
    let mut tuning = Tuning::of(&screened, &space.families, settings, backend)?;
    let sweep_file = json!({ "sweep": args.sweep.as_ref().map(|path| path.to_string_lossy()) });
    let recorded = recorded_args(&args, sweep_file, gate);
    (tuning.search_s, tuning.counts) = (search_s, args.model.is_some().then_some(counts));
    session.run(&mut tuning, recorded)
}

impl Args {
    fn space(&self, session: &Session) -> Space {
        let everything = Axes {
            fidelity: Some(Axis(Fidelity::ALL.to_vec())),
            fp32_acc: Some(Axis(vec![false, true])),
            packer_l1_acc: Some(Axis(vec![false, true])),
            ..Axes::default()
        };
        Space {
            a_dtypes: self.a_dtypes.0.clone(),
            w_dtypes: self.dtypes.0.clone(),
            computes: self.compute.axes().over(&everything).computes(),
            families: self.families.0.clone(),
            grid: session.grid,
            card: session.card.clone(),
        }
    }

    /// Also returns how often a model runs each shape, by its key.
    fn problems(&self, mut sweep: MatmulFile) -> Result<(Vec<Problem>, HashMap<String, usize>)> {
        let mut counts = Vec::new();
        let rows: Vec<usize> =
            self.rows.iter().flat_map(|list| &list.0).map(|size| size.0).collect();
        let mut problems = if let Some(problems) = self.tensors.problems(&rows)? {
            problems
        } else if let Some(source) = &self.model {
            let shapes = Shapes::of(source).with_context(|| format!("--model {source}"))?;
            shapes.notes.iter().for_each(|note| console::note(format_args!("note: {note}")));
            counts = shapes.list.iter().map(|shape| shape.count).collect();
            tune::model::at_rows(&shapes.list, &rows)?
        } else if !self.shape.is_empty() {
            let custom = |&dims| Problem::new("custom", "matmul", dims);
            distinct(&self.shape).into_iter().map(custom).collect()
        } else {
            if let Some(List(groups)) = &self.groups {
                sweep.keep_groups(groups)?;
            }
            if !rows.is_empty() {
                sweep.groups.iter_mut().for_each(|group| group.rows.clone_from(&rows));
            }
            sweep.problems()?
        };
        stated::check_rows("--rows", &rows, problems.iter().map(|problem| problem.dims[0]));
        for problem in &mut problems {
            problem.bias |= self.bias;
            problem.inputs.distribution = self.distribution;
        }
        let counted = problems.iter().zip(counts.iter().cycle());
        let counts =
            counted.filter_map(|(problem, &count)| Some((shape_key(problem), count?))).collect();
        Ok((problems, counts))
    }
}
