//! The flags of a command's accuracy gate, one for each of its measures.

use clap::{Arg, ArgMatches, Command};

use crate::metrics::Figure;
use crate::sweep::file::Limit;
use crate::sweep::gate::{GateKind, StatedGate};

impl<K: GateKind> clap::Args for StatedGate<K> {
    fn augment_args(command: Command) -> Command {
        command.args(K::DEFAULTS.iter().map(|&(measure, default)| {
            let default = default.map_or("no limit".into(), |limit| limit.to_string());
            Arg::new(measure.name())
                .long(&*measure.name().replace('_', "-").leak())
                .value_name("LIMIT")
                .value_parser(clap::value_parser!(Limit))
                .help(format!("{} [default: {default}]", measure.help()))
                .help_heading("Accuracy gate")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<K: GateKind> clap::FromArgMatches for StatedGate<K> {
    fn from_arg_matches(flags: &ArgMatches) -> Result<Self, clap::Error> {
        let stated = |&(measure, _): &Figure| {
            (measure, flags.get_one(measure.name()).map(|&Limit(limit)| limit))
        };
        Ok(Self::new(K::DEFAULTS.iter().map(stated).collect()))
    }

    fn update_from_arg_matches(&mut self, flags: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(flags).map(|stated| *self = stated)
    }
}
