//! `gr00t-bench prefill-matmul`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::options::{CheckOptions, GateOptions, RunOptions};
use super::run::{Session, recorded_args};
use super::{Outcome, stated};
use crate::hardware::{BackendKind, DType, Family};
use crate::metrics::Gate;
use crate::names::{self, List};
use crate::record::Kind;
use crate::sweep::axes::{self, Axes, ComputeFlags, Setting, flag_axis};
use crate::sweep::file::{Limit, Size, distinct, parse_sizes};
use crate::sweep::matmul::{self, MatmulFile};
use crate::workload::matmul::{Distribution, MatmulSettings, MatmulSweep, Problem, WeightOptions};

const LLM_GROUPS: &[&str] = &["llm"];
const VIT_GROUPS: &[&str] = &["siglip", "qwenvit"];

/// Sweep dtype, fidelity, accumulation and program config over prefill-shaped matmuls
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench prefill-matmul --groups llm
  gr00t-bench prefill-matmul --shape 256x1152x4304 --dtypes bfp8,bfp4 --fidelities LoFi,HiFi2
  gr00t-bench prefill-matmul --weights 'google/vit-base-patch16-224:*.0.output.dense.weight'
  gr00t-bench prefill-matmul --sweep mine.toml --backend device --out tonight.json --resume")]
pub struct Args {
    /// A sweep file of your own; flags override it [default: the built-in sweep]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    sweep: Option<PathBuf>,

    /// Shape groups to run [default: llm,siglip,qwenvit]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["shape", "weights"])]
    groups: Option<List<String>>,

    /// Rows (M) for the llm group [default: 128,256,512,1024]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["shape", "weights"])]
    llm_s: Option<List<Size>>,

    /// Rows (M) for the siglip and qwenvit groups [default: 256,352,1792]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["shape", "weights"])]
    vit_m: Option<List<Size>>,

    /// Rows (M) for every group, or for --weights [default with --weights: the activations', or 256]
    #[arg(long, value_name = "LIST", conflicts_with = "shape")]
    rows: Option<List<Size>>,

    /// A shape to run instead of the groups; may be repeated
    #[arg(long, value_name = "MxKxN", value_parser = parse_sizes::<3>, conflicts_with = "weights")]
    shape: Vec<[usize; 3]>,

    /// Weight dtypes: bf16, bfp8, bfp4 [default: bf16,bfp8]
    #[arg(long, value_name = "LIST")]
    dtypes: Option<List<DType>>,

    /// Activation dtypes [default: bf16]
    #[arg(long, value_name = "LIST")]
    a_dtypes: Option<List<DType>>,

    /// Config families: auto, mcast2d, mcast1d, minimal [default: auto,mcast2d,minimal]
    #[arg(long, value_name = "LIST")]
    families: Option<List<Family>>,

    /// Made-up inputs: normal, uniform, ones, outliers, integers [default: normal]
    #[arg(long, alias = "distribution", value_name = "LIST", conflicts_with = "activations")]
    distributions: Option<List<Distribution>>,

    #[command(flatten)]
    #[serde(flatten)]
    compute: ComputeFlags,

    /// Run only the first two compute configs: by default HiFi2 and LoFi with 16-bit accumulation
    #[arg(long)]
    quick: bool,

    /// The clock that the share of peak assumes [default: the card description's, 1350]
    #[arg(long, value_name = "MHZ")]
    aiclk_mhz: Option<Limit>,

    #[command(flatten)]
    #[serde(flatten)]
    check: CheckOptions,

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
    let mut sweep = MatmulFile::load(args.sweep.as_deref())?;
    let session = Session::new(&args.run, "results/mb1_prefill_matmul.json", &sweep.run)?;
    let gate = args.gate.over(sweep.gate.over(Gate::DEFAULT)?)?;
    let aiclk_mhz = args.aiclk_mhz.map_or(session.card.clock_mhz, |Limit(mhz)| mhz);
    ensure!(aiclk_mhz > 0.0, "--aiclk-mhz must be above 0");
    let settings = args.settings(&sweep)?;
    args.override_rows(&mut sweep)?;
    let (llm_s, vit_m) = (rows_of(&sweep, LLM_GROUPS), rows_of(&sweep, VIT_GROUPS));
    let problems = args.problems(&mut sweep)?;
    args.name_unused_flags(&problems, &session);
    let trials = matmul::trials(&problems, &settings, session.grid)?;

    let settled = json!({
        "sweep": args.sweep.as_ref().map(|path| path.to_string_lossy()),
        "groups": List(distinct(trials.iter().map(|trial| &trial.problem.group))),
        "llm_s": llm_s,
        "vit_m": vit_m,
        "dtypes": List(distinct(trials.iter().map(|trial| trial.case.w_dtype))),
        "families": List(distinct(trials.iter().map(|trial| trial.case.config.family()))),
        "aiclk_mhz": aiclk_mhz,
    });
    let recorded = recorded_args(&args, settled, gate);
    let settings = MatmulSettings {
        kind: Kind::PrefillMatmul,
        seed: session.seed,
        gate,
        check: args.check.check(),
        card: session.card.clone(),
        validate: session.validate,
        aiclk_mhz,
    };
    let (cases, backend) = (trials.len(), session.backend_kind());
    let mut workload = MatmulSweep::of(trials, settings, backend)?;
    session.check_memory(cases, workload.peak_bytes(backend))?;
    session.run(&mut workload, recorded)
}

fn sizes(list: &Option<List<Size>>) -> Option<Vec<usize>> {
    list.as_ref().map(|List(sizes)| sizes.iter().map(|&Size(size)| size).collect())
}

fn rows_of(sweep: &MatmulFile, groups: &[&str]) -> Option<List<usize>> {
    sweep
        .groups
        .iter()
        .find(|group| groups.contains(&group.name.as_str()))
        .map(|group| List(group.rows.clone()))
}

impl Args {
    fn settings(&self, sweep: &MatmulFile) -> Result<Vec<Setting>> {
        let flags = Axes {
            w_dtype: flag_axis(&self.dtypes),
            a_dtype: flag_axis(&self.a_dtypes),
            distribution: flag_axis(&self.distributions),
            family: flag_axis(&self.families),
            ..self.compute.axes()
        };
        let mut settings = axes::expand(&flags, &sweep.settings, &sweep.axes)?;
        let is_special = |setting: &Setting| setting.distribution != Distribution::Normal;
        if self.tensors.activations.is_some() && settings.iter().any(is_special) {
            stated::no_effect("the sweep's `distribution`", "with --activations");
            let plain = |setting| Setting { distribution: Distribution::Normal, ..setting };
            settings = distinct(settings.into_iter().map(plain));
        }
        if self.quick {
            let computes = distinct(settings.iter().map(|setting| setting.compute));
            settings.retain(|setting| {
                computes.iter().take(2).any(|compute| *compute == setting.compute)
            });
        }
        Ok(settings)
    }

    fn name_unused_flags(&self, problems: &[Problem], session: &Session) {
        stated::check_gate(&self.gate, self.check.check());
        for (flag, groups, rows) in [
            ("--rows", &[][..], &self.rows),
            ("--llm-s", LLM_GROUPS, &self.llm_s),
            ("--vit-m", VIT_GROUPS, &self.vit_m),
        ] {
            let is_meant = |problem: &&Problem| {
                groups.is_empty() || groups.iter().any(|name| names::same(name, &problem.group))
            };
            let used = problems.iter().filter(is_meant).map(|problem| problem.dims[0]);
            stated::check_rows(flag, &sizes(rows).unwrap_or_default(), used);
        }
        if self.aiclk_mhz.is_some() && session.backend_kind() == BackendKind::Emulator {
            stated::no_effect(
                "--aiclk-mhz",
                "on predicted times, whose clock is in the --card file",
            );
        }
    }

    fn override_rows(&self, sweep: &mut MatmulFile) -> Result<()> {
        if let Some(rows) = sizes(&self.rows) {
            sweep.groups.iter_mut().for_each(|group| group.rows.clone_from(&rows));
        }
        for (flag, groups, rows) in
            [("--llm-s", LLM_GROUPS, &self.llm_s), ("--vit-m", VIT_GROUPS, &self.vit_m)]
        {
            sizes(rows).map_or(Ok(()), |rows| sweep.set_rows(flag, groups, &rows))?;
        }
        Ok(())
    }

    fn problems(&self, sweep: &mut MatmulFile) -> Result<Vec<Problem>> {
        if let Some(problems) = self.tensors.problems(&sizes(&self.rows).unwrap_or_default())? {
            return Ok(problems);
        }
        if !self.shape.is_empty() {
            return Ok(distinct(&self.shape)
                .into_iter()
                .map(|&dims| Problem::new("custom", "matmul", dims))
                .collect());
        }
        if let Some(List(groups)) = &self.groups {
            sweep.keep_groups(groups)?;
        }
        sweep.problems()
    }
}
