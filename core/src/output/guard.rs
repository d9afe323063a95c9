//! Keeps a command's outputs off its inputs, off each other, off another run's outputs, and off any
//! file of another kind.
//!
//! The readers report each file that they open. Whichever of a clashing read and claim comes second
//! is refused.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use super::kind::FileKind;
use super::lock::Lock;
use super::target::{Destination, Inode, cannot_write, inode, temporary_beside};

#[derive(Default)]
struct Ledger {
    inputs: HashMap<Inode, PathBuf>,
    /// These are the files that claimed paths would replace.
    replaced: HashMap<Inode, PathBuf>,
    /// These are the claimed paths as given, and where they lead.
    claimed: HashSet<PathBuf>,
    destinations: HashSet<PathBuf>,
    locks: Vec<Lock>,
    new_folders: Vec<PathBuf>,
    takes_stdout: bool,
}

/// This is `None` outside a command, where a test may save a report where it read it.
static LEDGER: Mutex<Option<Ledger>> = Mutex::new(None);

fn ledger() -> MutexGuard<'static, Option<Ledger>> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The rules hold while this lives. Its end releases the locks, and removes the folders that were
/// made for outputs which never came.
pub struct Guard(());

impl Guard {
    pub fn start() -> Self {
        *ledger() = Some(Ledger::default());
        Self(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let Ledger { locks, new_folders, .. } = ledger().take().unwrap_or_default();
        drop(locks);
        new_folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

/// Records that `path` is an input.
pub fn reading(path: &Path) -> Result<()> {
    let (Some(ledger), Some(file)) = (&mut *ledger(), regular_file(path)) else { return Ok(()) };
    if let Some(output) = ledger.replaced.get(&file) {
        bail!(would_overwrite(output, path));
    }
    ledger.inputs.insert(file, path.into());
    Ok(())
}

/// Lifts the rules for `work`, which reads an output on purpose or writes to a cache.
pub fn unguarded<T>(work: impl FnOnce() -> T) -> T {
    let suspended = ledger().take();
    let result = work();
    *ledger() = suspended;
    result
}

/// Refuses a path that leads to an input, to another output, or to a file of another kind.
pub fn check(path: &Path, kind: FileKind) -> Result<()> {
    let destination = Destination::of(path).with_context(|| cannot_write(path))?;
    if let Some(ledger) = &*ledger() {
        if let Some(input) = regular_file(path).and_then(|file| ledger.inputs.get(&file)) {
            bail!(would_overwrite(path, input));
        }
        ensure!(
            !matches!(&destination, Destination::File(file) if ledger.destinations.contains(file)),
            "two outputs would overwrite each other at {}; give each its own file",
            path.display()
        );
    }
    let Destination::File(file) = destination else { return Ok(()) };
    unguarded(|| kind.check_replaces(&file)).with_context(|| cannot_write(path))
}

/// Checks `path` before any work is done for it, and keeps other runs off it until the command ends.
pub fn claim(path: &Path, kind: FileKind) -> Result<()> {
    claim_all([path], kind)?;
    if let (Destination::File(file), Some(ledger)) = (Destination::of(path)?, &mut *ledger()) {
        ledger.locks.push(Lock::beside(&file).with_context(|| cannot_write(path))?);
    }
    Ok(())
}

/// Claims the files of a folder of outputs. They take no locks, since shards may share the folder.
pub fn claim_all(paths: impl IntoIterator<Item = impl AsRef<Path>>, kind: FileKind) -> Result<()> {
    for path in paths {
        let path = path.as_ref();
        // This comes first, since a path with `..` may lead to an input only once its folder exists.
        prove_writable(path).with_context(|| cannot_write(path))?;
        check(path, kind)?;
        let Some(ledger) = &mut *ledger() else { continue };
        ledger.claimed.insert(path.into());
        ledger.replaced.extend(regular_file(path).map(|file| (file, path.into())));
        match Destination::of(path)? {
            Destination::File(file) => _ = ledger.destinations.insert(file),
            Destination::Stream(stream) => {
                let is_stdout = inode(path.metadata()) == inode(fs::metadata("/proc/self/fd/1"));
                ledger.takes_stdout |= is_stdout && stream != Path::new("/dev/null");
            }
        }
    }
    Ok(())
}

pub(super) fn check_claimed(path: &Path) -> Result<()> {
    let is_claimed = ledger().as_ref().is_none_or(|ledger| ledger.claimed.contains(path));
    ensure!(is_claimed, "the command did not claim it as an output, which is a bug");
    Ok(())
}

/// Whether an output goes to stdout, which then must carry nothing else.
pub fn takes_stdout() -> bool {
    ledger().as_ref().is_some_and(|ledger| ledger.takes_stdout)
}

fn prove_writable(path: &Path) -> Result<()> {
    let Destination::File(file) = Destination::of(path)? else { return Ok(()) };
    let missing: Vec<&Path> = file.ancestors().skip(1).take_while(|up| !up.exists()).collect();
    if let Some(ledger) = &mut *ledger() {
        ledger.new_folders.extend(missing.into_iter().rev().map(PathBuf::from));
    }
    temporary_beside(&file).map(drop)
}

fn regular_file(path: &Path) -> Option<Inode> {
    inode(path.metadata()).filter(|_| path.is_file())
}

fn would_overwrite(output: &Path, input: &Path) -> String {
    let (output, input) = (output.display(), input.display());
    format!("the output {output} would overwrite the input {input}; choose another file")
}
