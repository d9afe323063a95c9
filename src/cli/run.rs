//! What every sweeping subcommand does with its workload: list it, or run it and print the tables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::options::{BackendChoice, RunOptions, catch_interrupts};
use super::{Outcome, VERSION, stated};
use crate::backend::{BackendError, TimingPlan};
use crate::hardware::{BackendKind, Card, Grid};
use crate::record::{Report, fields, journal};
use crate::runner::{Plan, Runner};
use crate::sweep::file::RunTable;
use crate::tensix::matrix::Kernel;
use crate::tensor::files::TensorFile;
use crate::views::tables;
use crate::workload::Job;
use crate::{console, host_memory, output};

const WARMUP_CALLS: usize = 2;
/// What a case takes as a planned row, as a result and in the saved report.
const BYTES_PER_CASE: usize = 15_000;

/// The flags and the sweep file's `[run]` table, settled.
pub struct Session {
    pub card: Card,
    pub grid: Grid,
    pub seed: u64,
    pub out: PathBuf,
    /// False under `--no-validate`.
    pub validate: bool,
    options: RunOptions,
    sweep: RunTable,
}

impl Session {
    /// Claims the output path, unless the cases are only to be listed.
    pub fn new(
        options: &RunOptions,
        default_out: impl AsRef<Path>,
        sweep: &RunTable,
    ) -> Result<Self> {
        let out = options.out.clone().unwrap_or_else(|| default_out.as_ref().into());
        let card = stated::card(options, sweep)?;
        stated::check_backend(options)?;
        if !options.list {
            keep_tensors(&out)?;
            journal::claim(&out)?;
        }
        Ok(Self {
            card,
            grid: options.backend.grids(sweep).0,
            seed: options.seed.or(sweep.seed).unwrap_or(0),
            out,
            validate: !options.no_validate,
            options: options.clone(),
            sweep: *sweep,
        })
    }

    /// For work that needs no card, whatever `--backend` says.
    pub fn without_device(mut self) -> Self {
        self.options.backend.backend = BackendChoice::Emulator;
        self
    }

    pub fn backend_kind(&self) -> BackendKind {
        self.options.backend.kind()
    }

    /// Refuses a sweep whose rows, or whose largest shape beside them, the host cannot hold.
    pub fn check_memory(&self, cases: usize, shapes: Vec<(String, usize)>) -> Result<()> {
        let rows = cases * BYTES_PER_CASE;
        host_memory::ensure_room(rows, format_args!("a sweep of {cases} cases"))?;
        let largest = shapes.into_iter().max_by_key(|&(_, bytes)| bytes);
        (largest.filter(|_| !self.options.list))
            .map_or(Ok(()), |(shape, bytes)| host_memory::ensure_room(rows + bytes, shape))
    }

    /// Lists or runs the workload, and prints the result. `args` becomes the report's `args`.
    pub fn run(&self, workload: &mut impl Job, args: impl Serialize) -> Result<Outcome> {
        let Some(report) = self.execute(workload, args)? else { return Ok(Outcome::Passed) };
        console::print(tables::render(&report))?;
        Ok(Outcome::passed_if(report.passed()))
    }

    /// As [`Self::run`], but hands over the saved report instead of printing. `None` after `--list`.
    pub fn execute(&self, workload: &mut impl Job, args: impl Serialize) -> Result<Option<Report>> {
        let RunOptions { shard, only, skip, .. } = &self.options;
        let plan = Plan::new(workload.describe(), workload.plan(), *shard, only, skip)?;
        if self.options.list {
            plan.rows.iter().try_for_each(|row| console::print(listed(row)))?;
            console::note(format_args!("{} cases", plan.rows.len()));
            return Ok(None);
        }
        let runner = self.runner(args)?;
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
        console::note(format_args!("wrote {}", self.out.display()));
        Ok(Some(report))
    }

    fn runner(&self, args: impl Serialize) -> Result<Runner> {
        let options = &self.options;
        let card_file = options.card.as_deref().map(Path::to_string_lossy);
        let settled = json!({
            "out": self.out.to_string_lossy(), "seed": self.seed, "grid": self.grid, "card": card_file,
        });
        let device = &options.backend.device;
        Ok(Runner {
            out: self.out.clone(),
            seed: self.seed,
            card: self.card.clone(),
            timing: TimingPlan {
                warmup: WARMUP_CALLS,
                iters: options.iters as usize,
                reps: options.reps as usize,
            },
            shard: options.shard,
            resume: options.resume,
            identity: json!([self.validate, device.memory, device.worker_l1_size]),
            env: environment(self.grid),
            args: recorded_args(options, args, settled),
            command: std::env::args_os()
                .skip(1)
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            interrupted: catch_interrupts()?,
        })
    }
}

/// A checkpoint or a folder of taps also has files that this run does not open.
pub(super) fn keep_tensors(out: &Path) -> Result<()> {
    output::keep_if(out, "the tensors", |file| TensorFile::open(file).is_ok())
}

/// The keys of all three for a report's `args`. A later one's value replaces an earlier one's.
pub(super) fn recorded_args(
    flags: impl Serialize,
    over_flags: impl Serialize,
    over_both: impl Serialize,
) -> Map<String, Value> {
    [fields(flags), fields(over_flags), fields(over_both)].into_iter().flatten().collect()
}

/// A planned case, without the keys that only running it fills.
fn listed(row: impl Serialize) -> Value {
    let mut keys = fields(row);
    keys.retain(|key, value| key == "error" || key != "status" && !value.is_null());
    keys.into()
}

fn environment([columns, rows]: Grid) -> Map<String, Value> {
    fields(json!({
        "gr00t_bench": VERSION,
        "host": nix::unistd::gethostname().ok().map(|name| name.to_string_lossy().into_owned()),
        "os": std::env::consts::OS,
        "cpu": std::env::consts::ARCH,
        "threads": rayon::current_num_threads(),
        "emulator_kernel": Kernel::fastest().name(),
        "grid": format!("{columns}x{rows}"),
    }))
}
