//! How a command that ran to its end turned out.

use crate::record::Report;
use crate::views::console;
use crate::views::tables::{self, Detail};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// Something that it was asked to check failed.
    Failed,
}

impl Outcome {
    pub fn passed_if(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::Failed }
    }
}

/// Prints the tables of a run, unless its cases were only listed. The run passes if its report does
/// and `also_holds`.
pub fn show(
    report: Option<Report>,
    verbose: bool,
    also_holds: impl Fn(&Report) -> bool,
) -> anyhow::Result<Outcome> {
    let Some(report) = report else { return Ok(Outcome::Passed) };
    console::print(tables::render(&report, Detail::of(verbose)))?;
    Ok(Outcome::passed_if(report.passed() && also_holds(&report)))
}
