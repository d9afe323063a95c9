//! Finds the commit for `--version`.
#![allow(clippy::print_stdout)]

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_string())
}

/// `cargo package` records the commit, as a packaged crate has no repository.
fn packaged_commit() -> Option<String> {
    let info = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(info.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_string())
}

fn checkout_commit() -> Option<String> {
    // Without this, sources unpacked inside another repository would take that one's commit.
    if !Path::new(".git").exists() {
        return None;
    }
    for moved_by_commits in ["HEAD", "logs/HEAD"] {
        if let Some(path) = git(&["rev-parse", "--git-path", moved_by_commits])
            .filter(|path| Path::new(path).exists())
        {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    git(&["rev-parse", "HEAD"])
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let commit = packaged_commit().or_else(checkout_commit);
    let short = commit.as_deref().and_then(|commit| commit.get(..12));
    println!("cargo::rustc-env=GR00T_BENCH_COMMIT={}", short.unwrap_or("unknown commit"));
}
