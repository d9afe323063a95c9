//! `gr00t-bench replay`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::Outcome;
use super::options::{BackendChoice, BackendOptions, catch_interrupts};
use crate::backend::device::Memory;
use crate::backend::{BackendError, Executor};
use crate::hardware::BackendKind;
use crate::sweep::file::{GridSize, RunTable};
use crate::tensor::Tensor;
use crate::tensor::files::write_safetensors;
use crate::workload::replay::{Comparison, Replayed, VectorFile};
use crate::{console, output};

/// Run the cases of vector files and compare the results bit for bit
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gr00t-bench replay golden/vectors/*.safetensors
  gr00t-bench replay mine.safetensors --backend device --out results.safetensors
  gr00t-bench replay cases.safetensors --record vectors.safetensors")]
pub struct Args {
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

#[derive(Default)]
struct Tally {
    identical: usize,
    different: usize,
    failed: usize,
    not_compared: usize,
    outputs: Vec<(String, Tensor)>,
}

pub fn run(mut args: Args) -> Result<Outcome> {
    let files = args.files.iter().map(|path| VectorFile::open(path)).collect::<Result<Vec<_>>>()?;
    let prefixes = output_prefixes(&args, &files)?;
    if args.record.is_some() && args.backend.backend == BackendChoice::Auto {
        args.backend.backend = BackendChoice::Device;
    }
    let grid = files.first().map(|file| GridSize(file.grid));
    ensure!(
        args.backend.grid.is_some() || files.iter().all(|file| Some(GridSize(file.grid)) == grid),
        "the files were recorded on different grids; replay them apart"
    );
    if args.backend.device.memory == Memory::L1 && args.backend.kind() == BackendKind::Emulator {
        super::stated::no_effect("--memory", "on the emulator");
    }
    let mut backend =
        args.backend.open(&RunTable { grid, ..RunTable::default() }, catch_interrupts()?)?;

    if args.record.is_some() && !backend.platform().computes() {
        backend.close()?;
        bail!("the mock device computes nothing, so --record needs a card or the simulator");
    }
    let mut tally = Tally::default();
    let mut work = args.files.iter().zip(&files).zip(&prefixes);
    let replayed = work.try_for_each(|((path, file), prefix)| {
        tally.add(path, file, prefix.as_deref(), backend.as_mut())
    });
    let closed = backend.close();
    if let Some(out) = args.out.as_ref().filter(|_| !tally.outputs.is_empty()) {
        let named: Vec<_> =
            tally.outputs.iter().map(|(name, tensor)| (name.clone(), tensor)).collect();
        write_safetensors(out, &named, &[("computed_on", backend.platform().label())])?;
    } else if let Some(out) = args.record.as_ref().filter(|_| !tally.outputs.is_empty()) {
        files[0].record(out, &tally.outputs, backend.platform())?;
        console::note(format_args!(
            "wrote {}, recorded on the {}",
            out.display(),
            backend.platform().label()
        ));
    } else if args.out.is_some() || args.record.is_some() {
        console::note("no results were computed, so no file was written");
    }
    replayed?;
    closed?;
    let Tally { identical, different, failed, not_compared, .. } = tally;
    console::print(format_args!(
        "{identical} identical, {different} different, {failed} failed, {not_compared} not compared"
    ))?;
    Ok(Outcome::passed_if(different + failed == 0))
}

/// What goes before each file's ids in the names of its results; `None` if they are not kept.
fn output_prefixes(args: &Args, files: &[VectorFile]) -> Result<Vec<Option<String>>> {
    if let Some(out) = &args.record {
        ensure!(files.len() == 1, "--record takes one file of cases, not {}", files.len());
        output::claim(out)?;
        return Ok(vec![Some(String::new())]);
    }
    let Some(out) = &args.out else { return Ok(vec![None; files.len()]) };
    output::keep_if(out, "the vectors", |file| VectorFile::open(file).is_ok())?;
    output::claim(out)?;
    let stem = |path: &PathBuf| {
        format!("output.{}.", path.file_stem().unwrap_or_default().to_string_lossy())
    };
    for prefixes in
        [vec!["output.".to_string(); files.len()], args.files.iter().map(stem).collect()]
    {
        let mut names = HashSet::new();
        if files
            .iter()
            .zip(&prefixes)
            .all(|(file, prefix)| file.ids().all(|id| names.insert(format!("{prefix}{id}"))))
        {
            return Ok(prefixes.into_iter().map(Some).collect());
        }
    }
    bail!("two files have the same name and the same case ids, so --out cannot hold both")
}

impl Tally {
    fn add(
        &mut self,
        path: &Path,
        file: &VectorFile,
        prefix: Option<&str>,
        backend: &mut dyn Executor,
    ) -> Result<()> {
        let prefix = prefix.filter(|_| backend.platform().computes());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        for replayed in file.replay_on(backend) {
            let Replayed { id, op, output, comparison } = replayed?;
            let (count, verdict) = match (&output, comparison) {
                (Err(error @ (BackendError::Unusable(_) | BackendError::Interrupted)), _) => {
                    bail!(error.clone())
                }
                (Err(error), _) => (&mut self.failed, format!("FAILED: {error}")),
                (_, Comparison::Identical) => (&mut self.identical, "identical".into()),
                (_, Comparison::Different(how)) => {
                    (&mut self.different, format!("DIFFERENT: {how}"))
                }
                (_, Comparison::NotCompared) => (&mut self.not_compared, "not compared".into()),
            };
            *count += 1;
            console::print(console::wrapped(&format!("{name} {id} {op}: {verdict}")))?;
            if let (Some(prefix), Ok(tensor)) = (prefix, output) {
                self.outputs.push((format!("{prefix}{id}"), tensor));
            }
        }
        Ok(())
    }
}
