//! `doctor`: what the device backend finds on this machine.

use anyhow::Result;

use super::file_kinds::DEVICE_LOG;
use super::outcome::Outcome;
use super::run_options::catch_interrupts;
use crate::backend::BackendError;
use crate::backend::device::DeviceOptions;
use crate::backend::device::doctor::{Diagnosis, Verdict, examine};
use crate::hardware::{P150_DRAM_GRID, P150_GRID};
use crate::sweep::file::GridSize;
use crate::views::console;
use crate::{notes, output};

/// Check the card, driver, Python, ttnn, SFPI and grid, and say what to fix
///
/// Exits with 3 if `--backend device` could not run. It never resets the card.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gr00t-bench doctor
  gr00t-bench doctor --python ~/ttnn-env/bin/python --device-id 1 --grid 13x10")]
pub struct DoctorArgs {
    /// The compute grid to expect [default: 11x10]
    #[arg(long, value_name = "COLSxROWS")]
    grid: Option<GridSize>,

    /// The DRAM banks to expect [default: 8x1]
    #[arg(long, value_name = "COLSxROWS")]
    dram_grid: Option<GridSize>,

    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: DoctorArgs) -> Result<Outcome> {
    args.device.device_log.iter().try_for_each(|log| output::check(log, DEVICE_LOG))?;
    if args.device.stated_memory().is_some() {
        notes::no_effect("--memory", "on `doctor`, which runs no case");
    }
    let grids = [(args.grid, P150_GRID), (args.dram_grid, P150_DRAM_GRID)]
        .map(|(flag, default)| flag.map_or(default, |GridSize(grid)| grid));
    let findings = examine(&args.device, grids, catch_interrupts()?)?;
    console::print(console::table(&["check", "status", "found"], findings.iter().map(cells)))?;

    let is_missing = |finding: &&Diagnosis| matches!(finding.verdict, Verdict::Missing(_));
    let missing: Vec<_> =
        findings.iter().filter(is_missing).map(|finding| finding.subject).collect();
    if missing.is_empty() {
        return Ok(Outcome::Passed);
    }
    let problem =
        format!("--backend device cannot run until these are fixed: {}", missing.join(", "));
    Err(BackendError::Unusable(problem).into())
}

fn cells(finding: &Diagnosis) -> Vec<String> {
    let (status, fix) = match &finding.verdict {
        Verdict::Ok => ("ok", None),
        Verdict::Skipped => ("skipped", None),
        Verdict::Warning(fix) => ("warning", Some(fix)),
        Verdict::Missing(fix) => ("MISSING", Some(fix)),
    };
    let fix = fix.map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
    vec![finding.subject.into(), status.into(), format!("{}{fix}", finding.found)]
}
