//! Refusing work that the host's memory cannot hold, because a failed allocation aborts the process.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit};

/// Fails with both figures if `what` needs more than the tightest limit leaves.
pub fn ensure_room(bytes: usize, what: impl Display) -> Result<()> {
    // Each thread reserves address space at its first allocation, which must be counted as used.
    rayon::broadcast(|_| Box::new(0));
    let left = |limit: Option<usize>, used| {
        Some(limit?.saturating_sub(proc_bytes("/proc/self/status", used).unwrap_or(0)))
    };
    let rlimit = |resource| usize::try_from(getrlimit(resource).ok()?.0).ok();
    let limits = [
        (left(rlimit(Resource::RLIMIT_AS), "VmSize:"), "under `ulimit -v`"),
        (left(rlimit(Resource::RLIMIT_DATA), "VmData:"), "under `ulimit -d`"),
        (left(cgroup_limit(), "VmRSS:"), "in this cgroup"),
        (proc_bytes("/proc/meminfo", "MemAvailable:"), "on this machine"),
    ];
    let known = limits.into_iter().filter_map(|(free, place)| Some((free?, place)));
    let Some((free, place)) = known.min() else { return Ok(()) };
    let [needed_gb, free_gb] = [bytes, free].map(|bytes| bytes as f64 / 1e9);
    ensure!(
        bytes <= free,
        "{what} needs about {needed_gb:.2} GB of memory, and {free_gb:.2} GB is free {place}"
    );
    Ok(())
}

/// Reads a line such as `VmSize: 1024 kB`.
fn proc_bytes(file: &str, key: &str) -> Option<usize> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.trim_end_matches("kB").trim().parse::<usize>().ok()? << 10)
}

/// The least limit on this process's group or a parent of it, in either version of cgroups.
fn cgroup_limit() -> Option<usize> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limit = |line: &str| {
        let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => ("/sys/fs/cgroup", "memory.max", group),
            ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        let files =
            Path::new(group).ancestors().map(|group| Path::new(root).join(group).join(file));
        files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit).min()
}
