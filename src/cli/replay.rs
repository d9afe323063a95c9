//! `gr00t-bench replay`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::file_kinds::{REPLAYED, VECTORS};
use super::outcome::Outcome;
use super::run_options::{BackendChoice, BackendOptions, catch_interrupts};
use crate::hardware::BackendKind;
use crate::notes;
use crate::output;
use crate::sweep::file::{GridSize, RunTable};
use crate::tensor::files::write_safetensors;
use crate::views::console;
use crate::workload::replay::VectorFile;
use crate::workload::replay::tally::{Verdicts, output_prefixes};

/// Run the cases of vector files and compare the results bit for bit
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gr00t-bench replay golden/vectors/*.safetensors
  gr00t-bench replay mine.safetensors --backend device --out results.safetensors
  gr00t-bench replay cases.safetensors --record vectors.safetensors")]
pub struct ReplayArgs {
    /// Vector files, in the format gr00t-bench-vectors/1
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Write each result as `output.ID`, or as `output.FILE_STEM.ID` if files share an id
    #[arg(long, value_name = "OUT.safetensors")]
    out: Option<PathBuf>,

    /// Write the cases, their inputs and the results as a new vector file, from the device that ttnn opens
    #[arg(long, value_name = "OUT.safetensors", conflicts_with = "out")]
    record: Option<PathBuf>,

    #[command(flatten)]
    backend: BackendOptions,
}

pub fn run(mut args: ReplayArgs) -> Result<Outcome> {
    let mut files =
        args.files.iter().map(|path| VectorFile::open(path)).collect::<Result<Vec<_>>>()?;
    let memory = args.backend.device.stated_memory();
    files.iter_mut().for_each(|file| file.memory = memory.unwrap_or(file.memory));
    let prefixes = claim_output(&args, &files)?;
    if args.record.is_some() && args.backend.backend == BackendChoice::Auto {
        args.backend.backend = BackendChoice::Device;
    }
    if args.backend.kind() == BackendKind::Emulator {
        let unused = args.backend.device.stated.iter().filter(|flag| *flag != "--memory");
        let banks = args.backend.dram_grid.map(|_| "--dram-grid");
        unused
            .map(String::as_str)
            .chain(banks)
            .for_each(|flag| notes::no_effect(flag, "on the emulator"));
    }
    let grid = files.first().map(|file| GridSize(file.grid));
    ensure!(
        args.backend.grid.is_some() || files.iter().all(|file| Some(GridSize(file.grid)) == grid),
        "the files were recorded on different grids; replay them apart"
    );
    let mut backend =
        args.backend.open(&RunTable { grid, ..RunTable::default() }, catch_interrupts()?)?;

    if args.record.is_some() && !backend.platform().computes() {
        backend.close()?;
        bail!("the mock device computes nothing, so --record needs a card or the simulator");
    }
    let mut tally = Verdicts::default();
    let replayed = files.iter().enumerate().try_for_each(|(place, file)| {
        tally.add(
            &args.files[place],
            file,
            prefixes.get(place).map(String::as_str),
            backend.as_mut(),
            |verdict| console::print(console::wrapped(verdict)),
        )
    });
    let closed = backend.close();
    if let Some(out) = args.out.as_ref().filter(|_| !tally.outputs.is_empty()) {
        let named: Vec<_> =
            tally.outputs.iter().map(|(name, tensor)| (name.clone(), tensor)).collect();
        write_safetensors(out, &named, &[("computed_on", backend.platform().label())])?;
    } else if let Some(out) = args.record.as_ref().filter(|_| !tally.outputs.is_empty()) {
        files[0].record(out, &tally.outputs, backend.platform())?;
        log::info!("wrote {}, recorded on the {}", out.display(), backend.platform().label());
    } else if args.out.is_some() || args.record.is_some() {
        log::info!("no results were computed, so no file was written");
    }
    replayed?;
    closed?;
    console::print(&tally)?;
    Ok(Outcome::passed_if(tally.passed()))
}

/// Returns what goes before each file's ids in the names of its results, if they are kept.
fn claim_output(args: &ReplayArgs, files: &[VectorFile]) -> Result<Vec<String>> {
    if let Some(out) = &args.record {
        ensure!(files.len() == 1, "--record takes one file of cases, not {}", files.len());
        output::claim(out, VECTORS)?;
        return Ok(vec![String::new()]);
    }
    let Some(out) = &args.out else { return Ok(Vec::new()) };
    output::claim(out, REPLAYED)?;
    output_prefixes(&args.files, files)
}
