//! What every sweeping subcommand does with its workload: it lists the cases, or runs them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::run_options::{RunOptions, catch_interrupts};
use super::{file_kinds, stated};
use crate::backend::{BackendError, TimingPlan};
use crate::hardware::Grid;
use crate::metrics::Limits;
use crate::output;
use crate::record::{Report, fields, journal};
use crate::runner::{CaseList, Runner};
use crate::sweep::file::RunTable;
use crate::tensix::matrix::MatrixKernel;
use crate::views::console;
use crate::workload::{Check, Conditions, Job};

pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("GR00T_BENCH_COMMIT"), ")");

const WARMUP_CALLS: usize = 2;

/// A session settles the flags with the sweep file's `[run]` table.
pub struct Session<'a> {
    pub conditions: Conditions,
    pub out: PathBuf,
    options: &'a RunOptions,
    sweep: RunTable,
}

impl<'a> Session<'a> {
    /// Claims the output path, unless the cases are only to be listed.
    pub fn new(
        options: &'a RunOptions,
        default_out: impl AsRef<Path>,
        sweep: RunTable,
        gate: Limits,
        check: Check,
    ) -> Result<Self> {
        let out = options.out.clone().unwrap_or_else(|| default_out.as_ref().into());
        let conditions = Conditions {
            backend: options.backend.kind(),
            card: stated::card(options, &sweep)?,
            grid: options.backend.grids(&sweep).0,
            memory: options.backend.device.memory.placement(),
            keeps_memory: options.backend.device.stated_memory().is_some(),
            seed: options.seed.or(sweep.seed).unwrap_or(0),
            gate,
            check,
            validate: !options.no_validate,
            only_lists: options.list,
        };
        stated::check_backend(options);
        if !options.list {
            output::claim(&out, file_kinds::REPORT)?;
            journal::claim(&out)?;
        }
        Ok(Self { conditions, out, options, sweep })
    }

    /// Runs the workload and returns its saved report, or lists its cases and returns `None`. The
    /// report's `args` are the command's `flags`, with the `settled` values over them.
    pub fn execute(
        &self,
        workload: &mut impl Job,
        flags: impl Serialize,
        settled: Value,
    ) -> Result<Option<Report>> {
        let RunOptions { shard, only, skip, .. } = self.options;
        let plan = CaseList::new(workload.describe(), workload.plan(), *shard, only, skip)?;
        if self.options.list {
            plan.rows.iter().try_for_each(|row| console::print(listed(row)))?;
            log::info!("{} cases", plan.rows.len());
            return Ok(None);
        }
        let runner = self.runner(fields(flags), fields(settled))?;
        let mut backend = self.options.backend.open(&self.sweep, runner.interrupted.clone())?;
        let can_resume = || self.out.is_file() && !output::is_stream(&self.out);
        let report = match runner.execute(plan, workload, backend.as_mut()) {
            Err(error) if error.is::<BackendError>() && can_resume() => {
                Err(error).with_context(|| {
                    format!(
                        "the run stopped; --resume keeps the finished cases in {}",
                        self.out.display()
                    )
                })
            }
            result => result,
        }?;
        log::info!("wrote {}", self.out.display());
        Ok(Some(report))
    }

    fn runner(&self, flags: Map<String, Value>, settled: Map<String, Value>) -> Result<Runner> {
        let options = self.options;
        let Conditions { seed, grid, card, gate, validate, .. } = &self.conditions;
        let own = fields(json!({ "out": self.out.to_string_lossy(), "seed": seed, "grid": grid }));
        let device = &options.backend.device;
        Ok(Runner {
            out: self.out.clone(),
            seed: *seed,
            card: card.clone(),
            timing: TimingPlan {
                warmup: WARMUP_CALLS,
                iters: options.iters as usize,
                reps: options.reps as usize,
            },
            shard: options.shard,
            resume: options.resume,
            identity: json!([validate, device.memory, device.worker_l1_size]),
            env: environment(*grid),
            args: [fields(options), flags, settled, fields(gate), own]
                .into_iter()
                .flatten()
                .collect(),
            command: command_line(),
            interrupted: catch_interrupts()?,
        })
    }
}

/// Returns a planned case without the keys that only running it fills.
fn listed(row: impl Serialize) -> Value {
    let mut keys = fields(row);
    keys.retain(|key, value| key == "error" || key != "status" && !value.is_null());
    keys.into()
}

pub fn command_line() -> Vec<String> {
    std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect()
}

pub fn environment([columns, rows]: Grid) -> Map<String, Value> {
    fields(json!({
        "gr00t_bench": VERSION,
        "host": nix::unistd::gethostname().ok().map(|name| name.to_string_lossy().into_owned()),
        "os": std::env::consts::OS,
        "cpu": std::env::consts::ARCH,
        "threads": rayon::current_num_threads(),
        "emulator_kernel": MatrixKernel::fastest().name(),
        "grid": format!("{columns}x{rows}"),
    }))
}
