//! Flags that several subcommands share.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use serde::Serialize;

use crate::metrics::Limits;
use crate::notes;
use crate::workload::Check;

pub const NOT_CHECKED: &str = "when accuracy is not checked";

#[derive(Debug, Clone, clap::Args, Serialize)]
pub struct CheckOptions {
    /// What the emulator scores: sample (64 whole tiles), full or none. A device scores everything
    #[arg(long, value_name = "HOW", default_value = "sample")]
    check: Check,

    /// Do not score accuracy: the same as --check none
    #[arg(long, conflicts_with = "check")]
    no_check: bool,
}

impl CheckOptions {
    /// Warns of each `stated` limit if nothing is scored.
    pub fn check(&self, stated: &Limits) -> Check {
        let check = if self.no_check { Check::None } else { self.check };
        if check == Check::None {
            warn_of_unused(stated, NOT_CHECKED);
        }
        check
    }
}

/// Says of each `stated` limit that it has no effect, and `why`.
pub fn warn_of_unused(stated: &Limits, why: &str) {
    stated.iter().for_each(|(measure, _)| notes::no_effect(measure.flag(), why));
}

/// Returns the options that an empty command line gives, with what the environment sets.
pub fn defaults<T: clap::Args>() -> Result<T, clap::Error> {
    T::from_arg_matches(&T::augment_args(clap::Command::new("")).try_get_matches_from([""])?)
}

/// clap refuses an empty path, but an empty variable or flag is how a default is turned off.
pub fn possibly_empty_path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}
