//! The flags that choose a backend and shape a run.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::file_kinds::DEVICE_LOG;
use crate::backend::Executor;
use crate::backend::device::{self, DeviceOptions, lossy_path};
use crate::backend::emulator::Emulator;
use crate::hardware::{BackendKind, Grid, P150_DRAM_GRID, P150_GRID};
use crate::record::SweepShard;
use crate::sweep::file::{GridSize, RunTable};
use crate::{named_enum, output};

named_enum! {
    pub enum BackendChoice as "backend" {
        Auto = "auto",
        Emulator = "emulator",
        Device = "device",
    }
}

#[derive(Debug, Clone, clap::Args, Serialize)]
#[command(next_help_heading = "Backend")]
pub struct BackendOptions {
    /// Where to run: emulator, device, or auto, which takes the device if a card is present
    #[arg(long, value_name = "NAME", default_value = "auto")]
    pub backend: BackendChoice,

    /// The card's compute grid, such as 13x10 [default: the sweep's, or 11x10]
    ///
    /// A card with another grid is an error.
    #[arg(long, value_name = "COLSxROWS")]
    pub grid: Option<GridSize>,

    /// The card's DRAM banks [default: the sweep's, or 8x1]
    #[arg(long, value_name = "COLSxROWS")]
    pub dram_grid: Option<GridSize>,

    #[command(flatten)]
    #[serde(flatten)]
    pub device: DeviceOptions,
}

impl BackendChoice {
    pub fn kind(self) -> BackendKind {
        match self {
            Self::Device => BackendKind::Device,
            Self::Auto if device::card_present() => BackendKind::Device,
            Self::Auto | Self::Emulator => BackendKind::Emulator,
        }
    }
}

impl BackendOptions {
    pub fn kind(&self) -> BackendKind {
        self.backend.kind()
    }

    /// Returns the compute and DRAM grids to expect: the flags', else the sweep's, else a p150a's.
    pub fn grids(&self, sweep: &RunTable) -> (Grid, Grid) {
        let first = |flag: Option<GridSize>, file, default| {
            flag.or(file).map_or(default, |GridSize(grid)| grid)
        };
        (
            first(self.grid, sweep.grid, P150_GRID),
            first(self.dram_grid, sweep.dram_grid, P150_DRAM_GRID),
        )
    }

    /// Opens the backend and says which it is.
    pub fn open(
        &self,
        sweep: &RunTable,
        interrupted: Arc<AtomicBool>,
    ) -> Result<Box<dyn Executor>> {
        let (grid, dram_grid) = self.grids(sweep);
        if self.kind() == BackendKind::Emulator {
            let why = if self.backend == BackendChoice::Auto { " (no card found)" } else { "" };
            log::info!("backend: emulator{why}; any times are predicted, not measured");
            return Ok(Box::new(Emulator::new(grid).interrupted_by(interrupted)));
        }
        self.device.device_log.iter().try_for_each(|log| output::check(log, DEVICE_LOG))?;
        let backend = device::start(&self.device, [grid, dram_grid], interrupted)?;
        let platform = backend.platform();
        let caveat = if platform.is_silicon() { "" } else { "; nothing is timed on it" };
        log::info!("backend: device ({}){caveat}", platform.label());
        Ok(backend)
    }
}

/// Returns a flag that Ctrl-C sets, so that the run can close the device and save. A second Ctrl-C
/// ends the run at once.
pub fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&flag))?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

#[derive(Debug, Clone, clap::Args, Serialize)]
#[command(next_help_heading = "Run")]
pub struct RunOptions {
    /// The JSON report [default: a file in results/]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub out: Option<PathBuf>,

    /// Print the cases, one JSON line each, without running them
    #[arg(long)]
    #[serde(skip)]
    pub list: bool,

    /// Print every table and note, even if they do not fit one screen
    #[arg(long)]
    #[serde(skip)]
    pub verbose: bool,

    /// Fixes the made-up inputs and the sampled tiles [default: the sweep's, or 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    /// Continue the run at --out, or start it if there is none
    #[arg(long)]
    pub resume: bool,

    /// Run part I of N, counted from 1; `merge` joins the parts
    #[arg(long, value_name = "I/N")]
    pub shard: Option<SweepShard>,

    /// Run just the case with this id; may be repeated
    #[arg(long, value_name = "ID")]
    pub only: Vec<String>,

    /// Leave out the case with this id, such as one that is known to hang; may be repeated
    #[arg(long, value_name = "ID")]
    pub skip: Vec<String>,

    /// Calls in each timed sample
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub iters: u32,

    /// Timed samples for each case; the median is reported
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub reps: u32,

    /// Send every case to ttnn, without checking first that it is legal
    #[arg(long)]
    pub no_validate: bool,

    /// A card description from `calibrate`, for predicted times [default: a p150a]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    pub card: Option<PathBuf>,

    #[command(flatten)]
    #[serde(flatten)]
    pub backend: BackendOptions,
}
