//! Keeps a command's outputs off its inputs, off each other, and off another run's outputs.
//!
//! The readers report each file that they open, and every write is checked, so no command can
//! forget either. Whichever of a clashing read and write comes second is refused.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use super::lock::Lock;
use super::{Target, cannot_write, check_writable, identity, is_stream};

#[derive(Default)]
struct Files {
    inputs: BTreeSet<PathBuf>,
    outputs: Vec<(PathBuf, Option<Lock>)>,
    takes_stdout: bool,
}

/// This is `None` outside a command, since a library's caller may save a report where it read it.
static FILES: Mutex<Option<Files>> = Mutex::new(None);

fn files() -> MutexGuard<'static, Option<Files>> {
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The rules hold while this lives, and its end releases the locks.
pub struct Guard(());

impl Guard {
    pub fn start() -> Self {
        *files() = Some(Files::default());
        Self(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        *files() = None;
    }
}

/// Records that `path` is an input.
pub fn reading(path: &Path) -> Result<()> {
    let Some(files) = &mut *files() else { return Ok(()) };
    if let Some((output, _)) = files.outputs.iter().find(|(output, _)| is_one_file(path, output)) {
        bail!(would_overwrite(output, path));
    }
    files.inputs.insert(path.into());
    Ok(())
}

/// Lets `read` open an output on purpose, as resuming does.
pub fn unguarded<T>(read: impl FnOnce() -> T) -> T {
    let suspended = files().take();
    let result = read();
    *files() = suspended;
    result
}

/// Refuses a path that this command reads, or has claimed for another output.
pub fn check_unused(path: &Path) -> Result<()> {
    let Some(files) = &*files() else { return Ok(()) };
    if let Some(input) = files.inputs.iter().find(|input| is_one_file(path, input)) {
        bail!(would_overwrite(path, input));
    }
    let Ok(target @ Target::File(_)) = Target::of(path) else { return Ok(()) };
    ensure!(
        !files.outputs.iter().any(|(other, _)| Target::of(other).is_ok_and(|one| one == target)),
        "two outputs would overwrite each other at {}; give each its own file",
        path.display()
    );
    Ok(())
}

/// Refuses to replace a file that `holds` takes for `what`, though the command does not read it.
/// A shell pattern after `--out` hands its first match to that flag.
pub fn keep_if(path: &Path, what: &str, holds: impl FnOnce(&Path) -> bool) -> Result<()> {
    let is_kept = matches!(Target::of(path), Ok(Target::File(file)) if unguarded(|| holds(&file)));
    ensure!(
        !is_kept,
        "the output would overwrite {what} in {}; choose another file, or remove that one",
        path.display()
    );
    Ok(())
}

/// Checks `path` before any work is done for it, and keeps it for this command until the end.
pub fn claim(path: &Path) -> Result<()> {
    let lock = checked_and_locked(path)?;
    if let Some(files) = &mut *files() {
        files.outputs.push((path.into(), lock));
        let is_stdout = identity(path.metadata()) == identity(std::fs::metadata("/proc/self/fd/1"));
        files.takes_stdout |= is_stdout && is_stream(path) && path != Path::new("/dev/null");
    }
    Ok(())
}

/// Gives one write the checks and the lock of [`claim`], unless its path has them already.
pub(super) fn claim_briefly(path: &Path) -> Result<Option<Lock>> {
    let is_unclaimed = |files: &Files| files.outputs.iter().all(|(output, _)| output != path);
    let needs_claim = files().as_ref().is_some_and(is_unclaimed);
    if needs_claim { checked_and_locked(path) } else { Ok(None) }
}

/// Whether an output goes to stdout, which then must carry nothing else.
pub fn takes_stdout() -> bool {
    files().as_ref().is_some_and(|files| files.takes_stdout)
}

fn checked_and_locked(path: &Path) -> Result<Option<Lock>> {
    check_writable(path)?;
    let Target::File(file) = Target::of(path)? else { return Ok(None) };
    Lock::beside(&file).map(Some).with_context(|| cannot_write(path))
}

fn is_one_file(one: &Path, other: &Path) -> bool {
    one.is_file() && identity(one.metadata()) == identity(other.metadata())
}

fn would_overwrite(output: &Path, input: &Path) -> String {
    let (output, input) = (output.display(), input.display());
    format!("the output {output} would overwrite the input {input}; choose another file")
}
