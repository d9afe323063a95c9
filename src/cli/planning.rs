//! What `plan` and `dit-plan` share: their flags, and the two files that they write.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Arg;

use super::file_kinds::{PLAN, PLAN_REPORT};
use super::outcome::{Outcome, show};
use super::run_options::RunOptions;
use super::session::Session;
use crate::metrics::Limits;
use crate::output;
use crate::precision::VariantFile;
use crate::record::{Report, Status};
use crate::sweep::file::{GridSize, RunTable};
use crate::sweep::gate::GateKind;
use crate::workload::Check;
use crate::workload::network::{NetworkJob, Subject};

/// Renames, rewords or hides a flag that a planning command inherits from the sweeps.
pub(super) fn flag(arg: Arg) -> Arg {
    match arg.get_id().as_str() {
        "max_rel_l2" => arg.long("budget").visible_alias("max-rel-l2"),
        "variants" => arg.help("Uniform variants to compare the plan with, separated by commas"),
        "list" | "only" | "skip" | "resume" | "shard" => arg.hide(true),
        _ => arg,
    }
}

pub(super) fn out_help(default: &str) -> String {
    format!(
        "The sweep file (.toml) or the report (.json); the other is written beside it [default: {default}]"
    )
}

/// This is the path of a plan's sweep file, which has been claimed.
pub(super) struct SweepPath {
    path: PathBuf,
    verbose: bool,
}

/// Claims both output paths.
pub(super) fn begin<'a>(
    command: &str,
    options: &'a mut RunOptions,
    default_out: &str,
    sweep: RunTable,
    budget: Limits,
) -> Result<(Session<'a>, SweepPath)> {
    let RunOptions { list, only, skip, resume, shard, .. } = &*options;
    ensure!(
        !list && only.is_empty() && skip.is_empty() && !resume && shard.is_none(),
        "{command} is one search, with no --list, --only, --skip, --resume or --shard"
    );
    let out = options.out.take().unwrap_or(default_out.into());
    let (report_path, sweep_path) = output_paths(out.clone());
    // The user did not name this report, so it must not take the place of another command's.
    if report_path != out {
        output::check(&report_path, PLAN_REPORT)?;
    }
    let session = Session::new(options, report_path, sweep, budget, Check::Full)?;
    output::claim(&sweep_path, PLAN)?;
    Ok((session, SweepPath { path: sweep_path, verbose: options.verbose }))
}

impl SweepPath {
    /// Shows the report. If the plan has passed, on any card too, it and its rival are first written
    /// into `file`, under a comment that says which `flags` the `runner` needs to repeat them.
    pub fn finish<K: GateKind + Default>(
        &self,
        report: Option<Report>,
        job: &NetworkJob<impl Subject>,
        file: VariantFile<K>,
        [planner, runner, flags]: [&str; 3],
    ) -> Result<Outcome> {
        let plan = report.as_ref().and_then(|report| report.rows.first());
        let has_passed = plan.is_some_and(|row| row.status == Status::Ok);
        if has_passed {
            let (grid, seed) = (Some(GridSize(job.conditions.grid)), Some(job.conditions.seed));
            let run = RunTable { grid, seed, ..RunTable::default() };
            let text = format!(
                "# Written by `gr00t-bench {planner}`. Run it with `gr00t-bench {runner} --sweep FILE`,\n\
                 # with the {flags} that it was planned for.\n\n{}",
                toml::to_string(&VariantFile { run, variants: job.variants.clone(), ..file })?
            );
            output::write_atomically(&self.path, text.as_bytes())?;
            log::info!("wrote {}", self.path.display());
        }
        show(report, self.verbose, |_| has_passed)
    }
}

/// Returns the report's path and the sweep file's, given either.
fn output_paths(out: PathBuf) -> (PathBuf, PathBuf) {
    let ends_in = |ending| out.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
    if output::is_stream(&out) {
        let other = if ends_in("toml") { "report" } else { "sweep file" };
        log::info!("note: --out is a stream, so no {other} is written beside it");
        if ends_in("toml") { ("/dev/null".into(), out) } else { (out, "/dev/null".into()) }
    } else if ends_in("json") {
        (out.clone(), out.with_extension("toml"))
    } else if ends_in("toml") {
        (out.with_extension("json"), out)
    } else {
        // In a name such as `kl0.01`, what follows the point is no extension.
        let mut report = out.clone().into_os_string();
        report.push(".json");
        (report.into(), out)
    }
}
