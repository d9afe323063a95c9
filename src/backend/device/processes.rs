//! Finding out who has a file open, and seeing child processes to their end.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid, User};

/// How often a wait looks for its end.
pub const TICK: Duration = Duration::from_millis(20);
/// How long a child may take to finish once the user has asked to stop.
pub const GRACE: Duration = Duration::from_secs(5);

/// A folder's entries in order, or none if it cannot be read.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// A container has its own node for a device, so devices are compared by number.
fn is_same_file(left: &Metadata, right: &Metadata) -> bool {
    if left.file_type().is_char_device() && right.file_type().is_char_device() {
        return left.rdev() == right.rdev();
    }
    (left.dev(), left.ino()) == (right.dev(), right.ino())
}

/// The other processes that have `path` open, among those that this user may inspect.
pub fn with_file_open(path: &Path) -> Vec<u32> {
    let Ok(wanted) = fs::metadata(path) else { return Vec::new() };
    let has_it = |process: &Path| {
        let mut files =
            entries(process.join("fd")).into_iter().filter_map(|fd| fs::metadata(fd).ok());
        files.any(|file| is_same_file(&file, &wanted))
    };
    let pid_if_user = |process: &Path| {
        let pid: u32 = process.file_name()?.to_str()?.parse().ok()?;
        (pid != std::process::id() && has_it(process)).then_some(pid)
    };
    entries("/proc").iter().filter_map(|process| pid_if_user(process)).collect()
}

/// Each process's number, user and command line.
pub fn describe(pids: &[u32]) -> String {
    let one = |pid: &u32| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let command = String::from_utf8_lossy(&words).replace(char::is_control, " ");
        let command: String = command.trim().chars().take(160).collect();
        let uid = Uid::from_raw(fs::metadata(format!("/proc/{pid}")).ok()?.uid());
        let user = User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name);
        Some(format!("process {pid} of user {user} (`{command}`)"))
    };
    let described: Vec<String> = pids.iter().filter_map(one).collect();
    if described.is_empty() {
        let known = pids.iter().find(|&&pid| pid != 0).map(|pid| format!(" (PID {pid})"));
        format!("a process that cannot be seen from here{}", known.unwrap_or_default())
    } else {
        described.join(", ")
    }
}

/// Waits for `child`, which leads a process group, for `patience`, or for [`GRACE`] once `hurry`
/// holds. Then kills whatever is left of the group. `None` if the child did not end by itself.
pub fn finish(
    child: &mut Child,
    patience: Duration,
    hurry: impl Fn() -> bool,
) -> Option<ExitStatus> {
    let status = wait(child, patience, hurry);
    let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
    // Bounded, since a process that is stuck in the driver cannot be killed.
    wait(child, GRACE * 2, || false);
    status
}

fn wait(child: &mut Child, patience: Duration, hurry: impl Fn() -> bool) -> Option<ExitStatus> {
    let mut deadline = Instant::now() + patience;
    loop {
        let status = child.try_wait().ok()?;
        if status.is_some() || Instant::now() >= deadline {
            return status;
        }
        if hurry() {
            deadline = deadline.min(Instant::now() + GRACE);
        }
        sleep(TICK);
    }
}
