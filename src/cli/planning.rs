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

/// What tells one planning command from the other.
pub(super) struct PlanCommand {
    pub name: &'static str,
    pub default_out: &'static str,
    /// The command that runs the sweep file which this one writes.
    pub runner: &'static str,
    /// The flags that the runner must be given again.
    pub flags_to_repeat: &'static str,
}

/// A session that has also claimed the path of the plan's sweep file.
pub(super) struct PlanSession<'a> {
    pub session: Session<'a>,
    command: &'static PlanCommand,
    sweep_path: PathBuf,
    verbose: bool,
}

impl PlanCommand {
    /// Renames, rewords or hides a flag that the command inherits from the sweeps.
    pub fn adapt(&self, flag: Arg) -> Arg {
        match flag.get_id().as_str() {
            "max_rel_l2" => flag.long("budget").visible_alias("max-rel-l2"),
            "variants" => {
                flag.help("Uniform variants to compare the plan with, separated by commas")
            }
            "out" => flag.help(format!(
                "The sweep file (.toml) or the report (.json); the other is written beside it \
                 [default: {}]",
                self.default_out
            )),
            "list" | "only" | "skip" | "resume" | "shard" => flag.hide(true),
            _ => flag,
        }
    }

    /// Claims both output paths.
    pub fn begin<'a>(
        &'static self,
        options: &'a mut RunOptions,
        sweep: RunTable,
        budget: Limits,
    ) -> Result<PlanSession<'a>> {
        let RunOptions { list, only, skip, resume, shard, .. } = &*options;
        ensure!(
            !list && only.is_empty() && skip.is_empty() && !resume && shard.is_none(),
            "{} is one search, with no --list, --only, --skip, --resume or --shard",
            self.name
        );
        let out = options.out.take().unwrap_or(self.default_out.into());
        let (report_path, sweep_path) = output_paths(out.clone());
        // The user did not name this report, so it must not take the place of another command's.
        if report_path != out {
            output::check(&report_path, PLAN_REPORT)?;
        }
        let session = Session::new(options, report_path, sweep, budget, Check::Full)?;
        output::claim(&sweep_path, PLAN)?;
        Ok(PlanSession { session, command: self, sweep_path, verbose: options.verbose })
    }
}

impl PlanSession<'_> {
    /// Shows the report. A plan that has passed, on any card too, is first written into the sweep
    /// `file` with its rival.
    pub fn finish<K: GateKind + Default>(
        &self,
        report: Option<Report>,
        job: &NetworkJob<impl Subject>,
        file: VariantFile<K>,
    ) -> Result<Outcome> {
        let plan = report.as_ref().and_then(|report| report.rows.first());
        let has_passed = plan.is_some_and(|row| row.status == Status::Ok);
        if has_passed {
            let PlanCommand { name, runner, flags_to_repeat, .. } = self.command;
            let (grid, seed) = (Some(GridSize(job.conditions.grid)), Some(job.conditions.seed));
            let run = RunTable { grid, seed, ..RunTable::default() };
            let text = format!(
                "# Written by `gr00t-bench {name}`. Run it with `gr00t-bench {runner} --sweep FILE`,\n\
                 # with the {flags_to_repeat} that it was planned for.\n\n{}",
                toml::to_string(&VariantFile { run, variants: job.variants.clone(), ..file })?
            );
            output::write_atomically(&self.sweep_path, text.as_bytes())?;
            log::info!("wrote {}", self.sweep_path.display());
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
