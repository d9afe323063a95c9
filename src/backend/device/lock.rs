//! The lock that keeps two runs off one card. It is `flock`'s, so wrapper scripts can share it and
//! it ends with its holder. The file is never written to, as it may be someone else's.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::DeviceOptions;
use super::environment::variable;
use super::processes::{self, TICK};
use crate::backend::BackendError;

/// The file to lock, if any. Either flag overrides both variables, which clap would call a conflict.
pub fn path(options: &DeviceOptions, device_name: &str) -> Result<Option<PathBuf>, BackendError> {
    if options.no_lock || options.lock_file.is_some() {
        return Ok(options.lock_file.clone().filter(|_| !options.no_lock));
    }
    // The default is not under `TMPDIR`, which differs between jobs that must exclude each other.
    let default = format!("/tmp/gr00t-bench-{device_name}.lock");
    let no_lock = variable("GR00T_BENCH_NO_LOCK").unwrap_or("0".into());
    match &*no_lock.to_string_lossy().to_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(None),
        "0" | "false" | "no" | "off" => {
            Ok(Some(variable("GR00T_BENCH_LOCK_FILE").unwrap_or(default.into()).into()))
        }
        other => Err(BackendError::Unusable(format!(
            "GR00T_BENCH_NO_LOCK is `{other}`; set it to 1 or 0"
        ))),
    }
}

/// Locks `path` until the returned file is dropped.
pub fn acquire(
    path: &Path,
    patience: Duration,
    cancelled: impl Fn() -> bool,
) -> Result<File, BackendError> {
    let cannot = |error: io::Error| {
        BackendError::Unusable(format!(
            "cannot lock {}: {error}; choose another --lock-file, or pass --no-lock",
            path.display()
        ))
    };
    let file = open(path).map_err(cannot)?;
    let deadline = Instant::now() + patience;
    let mut announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(cannot(error)),
            Err(TryLockError::WouldBlock) if cancelled() => return Err(BackendError::Interrupted),
            Err(TryLockError::WouldBlock) => {}
        }
        let held = || {
            format!(
                "the lock {} is held by {}",
                path.display(),
                processes::describe(&holders(path))
            )
        };
        if Instant::now() >= deadline {
            return Err(BackendError::Unusable(format!(
                "{}; wait for it with --lock-wait SECONDS, or pass --no-lock if that is this run's own wrapper",
                held()
            )));
        }
        if !std::mem::replace(&mut announced, true) {
            log::info!("{}; waiting", held());
        }
        std::thread::sleep(TICK);
    }
}

/// Linux refuses to open another user's file in `/tmp` with the flag that creates, so creating is a
/// step of its own. NFS wants write access for a lock, and other file systems do not.
fn open(path: &Path) -> io::Result<File> {
    match File::create_new(path) {
        Ok(file) => {
            let _ = file.set_permissions(Permissions::from_mode(0o666));
            Ok(file)
        }
        Err(error) if error.kind() != ErrorKind::AlreadyExists && !path.exists() => Err(error),
        Err(_) => {
            OpenOptions::new().read(true).write(true).open(path).or_else(|_| File::open(path))
        }
    }
}

/// The kernel names the process that took the lock. After a script's `flock 9` that one has gone,
/// and the holders are those that have the file open.
fn holders(path: &Path) -> Vec<u32> {
    let inode = fs::metadata(path).map(|file| format!(":{}", file.ino())).unwrap_or_default();
    let taker = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&inode) => pid.parse::<u32>().ok(),
        _ => None,
    };
    let table = fs::read_to_string("/proc/locks").unwrap_or_default();
    let is_alive = |pid: &u32| Path::new(&format!("/proc/{pid}")).exists();
    let takers: Vec<u32> = table.lines().filter_map(taker).filter(is_alive).collect();
    if takers.is_empty() { processes::with_file_open(path) } else { takers }
}
