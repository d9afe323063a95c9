//! Flags that several subcommands share.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use serde::Serialize;

use crate::backend::device::Interleaving;
use crate::hardware::Placement;
use crate::metrics::Limits;
use crate::notes;
use crate::workload::Check;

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
        for (measure, _) in stated.iter().filter(|_| check == Check::None) {
            notes::no_effect(measure.flag(), "when accuracy is not checked");
        }
        check
    }
}

/// This tells a `--memory` that the user gave from the flag's default. It must precede the run's options,
/// whose parsing removes the flag from clap's matches.
pub(super) struct StatedMemory(pub Option<Placement>);

impl clap::Args for StatedMemory {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl clap::FromArgMatches for StatedMemory {
    fn from_arg_matches(flags: &ArgMatches) -> Result<Self, clap::Error> {
        let is_stated = flags.value_source("memory") == Some(ValueSource::CommandLine);
        let is_l1 = flags.get_one("memory") == Some(&Interleaving::L1);
        Ok(Self(is_stated.then_some(if is_l1 { Placement::L1 } else { Placement::Dram })))
    }

    fn update_from_arg_matches(&mut self, flags: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(flags).map(|stated| *self = stated)
    }
}
