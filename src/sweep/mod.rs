//! The syntax that sweep files share, their axes and their gate.

pub mod axes;
pub mod file;
pub mod gate;

/// A sweep may have this many cases, which is several hundred times the default's.
pub const MAX_CASES: usize = 500_000;

/// Refuses a sweep whose axes multiply to too many cases, before they are made.
pub fn check_case_count(axis_lengths: &[usize]) -> anyhow::Result<()> {
    let count = axis_lengths.iter().fold(1usize, |count, &length| count.saturating_mul(length));
    anyhow::ensure!(
        count <= MAX_CASES,
        "the sweep has at least {count} cases; the limit is {MAX_CASES}"
    );
    Ok(())
}
