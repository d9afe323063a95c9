//! `gr00t-bench prefill-matmul`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::matmul_options::MatmulOptions;
use super::options::CheckOptions;
use super::outcome::{Outcome, show};
use super::shapes::RowsFlag;
use crate::backend::device::lossy_path;
use crate::hardware::BackendKind;
use crate::names::List;
use crate::notes;
use crate::record::Kind;
use crate::sweep::axes::axis_of;
use crate::sweep::file::{Limit, Size, distinct};
use crate::tensor::distribution::Distribution;
use crate::tune::headroom;
use crate::views::console;
use crate::workload::matmul::{MatmulSetting, MatmulSweepFile, MatmulTrial, sweep_file};

/// Sweep dtype, fidelity, accumulation and program config over prefill-shaped matmuls
///
/// The built-in sweep tries bf16 and bfp8 weights in the families auto, mcast2d and minimal.
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench prefill-matmul --groups llm
  gr00t-bench prefill-matmul --shape 256x1152x4304 --dtypes bfp8,bfp4 --fidelities LoFi,HiFi2
  gr00t-bench prefill-matmul --groups siglip --a-memory dram,l1 --out-dtypes bf16,bfp8
  gr00t-bench prefill-matmul --weights 'google/vit-base-patch16-224:*.0.output.dense.weight'
  gr00t-bench prefill-matmul --sweep mine.toml --backend device --out tonight.json --resume")]
pub struct PrefillMatmulArgs {
    /// A sweep file of your own; flags override it [default: the built-in sweep]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    sweep: Option<PathBuf>,

    /// Rows (M) for the llm group [default: 128,256,512,1024]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["shape", "weights"])]
    llm_s: Option<List<Size>>,

    /// Rows (M) for the siglip and qwenvit groups [default: 256,352,1792]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["shape", "weights"])]
    vit_m: Option<List<Size>>,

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
    matmul: MatmulOptions,
}

pub fn run(args: PrefillMatmulArgs) -> Result<Outcome> {
    let options = &args.matmul;
    let check = args.check.check(&options.gate.0);
    let (mut sweep, session) =
        options.begin(args.sweep.as_deref(), "results/mb1_prefill_matmul.json", check)?;
    let conditions = session.conditions.clone();
    let aiclk_mhz = args.aiclk_mhz.map_or(conditions.card.clock_mhz, |Limit(mhz)| mhz);
    ensure!(aiclk_mhz > 0.0, "--aiclk-mhz must be above 0");
    if args.aiclk_mhz.is_some() && conditions.backend == BackendKind::Emulator {
        notes::no_effect("--aiclk-mhz", "on predicted times, whose clock is in the --card file");
    }
    let settings = args.settings(&sweep)?;
    let rows = [
        RowsFlag::new("--llm-s", &["llm"], &args.llm_s),
        RowsFlag::new("--vit-m", &["siglip", "qwenvit"], &args.vit_m),
    ];
    let problems = options.shapes.problems(&mut sweep.groups, &rows)?;
    let trials = sweep_file::trials(&problems, &settings, &conditions)?;

    let [llm_s, vit_m] = rows.map(|flag| {
        Some(List(sweep.groups.iter().find(|group| flag.is_for(&group.name))?.rows.clone()))
    });
    let settled = json!({
        "groups": List(distinct(problems.iter().map(|problem| &problem.group))),
        "llm_s": llm_s,
        "vit_m": vit_m,
        "dtypes": List(distinct(trials.iter().map(|trial| trial.case.w_dtype))),
        "families": List(distinct(trials.iter().map(|trial| trial.case.config.family()))),
        "aiclk_mhz": aiclk_mhz,
    });
    let card = conditions.card.clone();
    let mut workload = MatmulTrial::sweep(Kind::PrefillMatmul, trials, conditions, aiclk_mhz)?;
    let report = session.execute(&mut workload, &args, settled)?;
    let hint = report.as_ref().and_then(|report| headroom::hint(report, &card));
    let outcome = show(report, options.run.verbose, |_| true)?;
    hint.into_iter().try_for_each(|hint| console::print(console::wrapped(&hint)))?;
    Ok(outcome)
}

impl PrefillMatmulArgs {
    fn settings(&self, sweep: &MatmulSweepFile) -> Result<Vec<MatmulSetting>> {
        let mut flags = self.matmul.axes();
        let mut settings = flags.settings(&sweep.settings, &sweep.axes)?;
        let is_special = |setting: &MatmulSetting| setting.distribution != Distribution::Normal;
        if self.matmul.shapes.activations.is_some() && settings.iter().any(is_special) {
            notes::no_effect("the sweep's `distribution`", "with --activations");
            flags.distribution = axis_of([Distribution::Normal]);
            settings = flags.settings(&sweep.settings, &sweep.axes)?;
        }
        if self.quick {
            let mut computes = distinct(settings.iter().map(|setting| setting.case.compute));
            computes.truncate(2);
            settings.retain(|setting| computes.contains(&setting.case.compute));
        }
        Ok(settings)
    }
}
