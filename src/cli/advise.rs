//! `advise`: from a profile to the configs that would speed it up.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::file_kinds::ADVICE_REPORT;
use super::outcome::{Outcome, show};
use super::run_options::RunOptions;
use super::selection::SelectionFlags;
use super::session::Session;
use crate::backend::device::Interleaving;
use crate::hardware::{MatmulFamily, Placement};
use crate::metrics::{Figure, Measure};
use crate::names::List;
use crate::notes;
use crate::output;
use crate::record::profiler::{Profile, Selection};
use crate::record::{Status, store};
use crate::sweep::file::{GridSize, RunTable};
use crate::sweep::gate::{GateKind, StatedGate};
use crate::tune::advice::{Advice, Freedom};
use crate::workload::Check;

/// Suggest faster configs, and moves to drop, from a profile or a report of `run`
///
/// A config for a matmul, attention or a norm keeps the precision, and where the inputs and the result
/// lie, so it can be pasted in. A limit on the error, such as --max-rel-l2, lets it change the weights'
/// dtype, the fidelity and the accumulation too. A card, if there is one, times a matmul's two configs.
#[derive(clap::Args, Serialize)]
#[command(after_help = "\
Examples:
  gr00t-bench advise ops_perf_results.csv
  gr00t-bench advise results/run.json
  gr00t-bench advise ops.csv.gz --device 3 --start-signpost decode --end-signpost done
  gr00t-bench advise ops.csv --max-rel-l2 0.02 --weight-memory dram_width_sharded
  gr00t-bench export results/advise.json --format ttnn > matmul_configs.py")]
pub struct AdviseArgs {
    /// The profiler's ops_perf_results CSV, plain or gzipped (- for standard input), or a report of `run` (.json)
    #[serde(skip)]
    profile: PathBuf,

    /// Config families to suggest for matmuls: mcast2d, mcast1d, minimal, dram_sharded, reuse [default: all]
    ///
    /// Leave out minimal to stay with ttnn.linear.
    #[arg(long, value_name = "LIST")]
    families: Option<List<MatmulFamily>>,

    /// Let the weights move to any of: dram, l1, dram_width_sharded [default: they stay]
    #[arg(long, value_name = "LIST")]
    weight_memory: Option<List<Placement>>,

    /// Leave this much of each core's L1 for other tensors, unless the current config leaves less
    /// [default: 512, and 0 beyond what a program's run had there]
    #[arg(long, value_name = "KIB", value_parser = clap::value_parser!(u64).range(..=1536))]
    l1_reserve: Option<u64>,

    /// Search for this many distinct matmuls, and as many attentions and norms, those that take the most time
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,

    #[command(flatten)]
    #[serde(flatten)]
    selection: SelectionFlags,

    #[command(flatten)]
    #[serde(skip)]
    budget: StatedGate<AdviceBudget>,

    #[command(flatten)]
    #[serde(skip)]
    run: RunOptions,
}

/// Only the limits that are stated hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct AdviceBudget;

impl GateKind for AdviceBudget {
    const DEFAULTS: &'static [Figure] =
        &[(Measure::Pcc, None), (Measure::RelL2, None), (Measure::Gain, None)];
}

pub fn run(args: AdviseArgs) -> Result<Outcome> {
    let budget = args.budget.0.clone().attainable()?;
    let of_program = args.profile.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
    let l1_reserve = args.l1_reserve.unwrap_or(if of_program { 0 } else { 512 });
    let freedom = Freedom {
        families: args.families.as_ref().map_or(MatmulFamily::ALL, |list| &list.0).to_vec(),
        weight_memory: args.weight_memory.clone().map(|list| list.0).unwrap_or_default(),
        budget: budget.iter().next().map(|_| budget.clone()),
        l1_reserve: l1_reserve << 10,
    };
    ensure!(
        freedom.weight_memory.iter().all(|memory| !(memory.is_sharded() && memory.is_in_l1())),
        "--weight-memory takes dram, l1 or dram_width_sharded"
    );
    if args.families.iter().any(|list| list.0.contains(&MatmulFamily::Auto)) {
        notes::no_effect("--families auto", "on advise, which suggests explicit configs");
    }
    if args.run.no_validate {
        notes::no_effect("--no-validate", "on advise, which suggests only legal configs");
    }
    if args.run.backend.device.memory != Interleaving::Dram {
        bail!("--memory does not apply: the profile places the tensors; see --weight-memory");
    }
    let mut profile = match of_program {
        true => read_run(&args)?,
        false => Profile::read(&args.profile, &args.selection.on(args.run.backend.grid))?,
    };
    if freedom.weight_memory.contains(&Placement::L1) {
        let note = "Weights in L1 are counted for one call; other layers' must fit the reserve.";
        profile.notes.push(note.into());
    }
    let table = RunTable { grid: Some(GridSize(profile.grid)), ..RunTable::default() };
    let session = Session::new(&args.run, "results/advise.json", table, budget, Check::Sample)?;
    let mut advice =
        Advice::new(profile, of_program, freedom, args.top as usize, &session.conditions);
    let settled = json!({ "profile": args.profile.to_string_lossy(), "l1_reserve": l1_reserve });
    let report = session.execute(&mut advice, &args, settled)?;
    show(report, args.run.verbose, |report| report.rows.iter().all(|row| row.status == Status::Ok))
}

fn read_run(args: &AdviseArgs) -> Result<Profile> {
    ensure!(
        args.selection.on(None) == Selection::default(),
        "a program's run has no devices or signposts to choose from"
    );
    let profile = Profile::of_program(store::load(&args.profile)?)
        .with_context(|| format!("cannot advise on {}", args.profile.display()))?;
    let [columns, rows] = profile.grid;
    ensure!(
        args.run.backend.grid.is_none_or(|GridSize(grid)| grid == profile.grid),
        "--grid differs from the run's, which is {columns}x{rows}"
    );
    // In `--out run*.json`, the first run is no input, and must stay too.
    args.run.out.iter().try_for_each(|out| output::check(out, ADVICE_REPORT))?;
    Ok(profile)
}
