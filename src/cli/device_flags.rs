//! The flags that say how to reach and look after the card.

use std::path::PathBuf;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::options::possibly_empty_path;
use crate::backend::device::{DeviceOptions, Interleaving};

const MAX_SECONDS: f64 = 30.0 * 24.0 * 3600.0;

fn all_flags() -> Vec<Arg> {
    let flag = |name: &'static str, value| Arg::new(name).long(name).value_name(value);
    vec![
        flag("python", "PATH").env("GR00T_BENCH_PYTHON").value_parser(possibly_empty_path()).help(
            "The Python that has ttnn, or its environment's folder [default: the active \
             environment, then python3]",
        ),
        flag("device-id", "N")
            .env(unless_empty("GR00T_BENCH_DEVICE_ID"))
            .default_value("0")
            .value_parser(value_parser!(u32).range(..4096))
            .help("The only card to open, in PCI order among those that TT_VISIBLE_DEVICES allows"),
        flag("trace-region-size", "BYTES")
            .default_value("67108864")
            .value_parser(bytes)
            .help("DRAM set aside for traces, in bytes or with a unit such as MiB"),
        flag("l1-small-size", "BYTES")
            .default_value("32768")
            .value_parser(bytes)
            .help("Each core's small L1 region"),
        flag("num-command-queues", "N")
            .default_value("1")
            .value_parser(value_parser!(u32).range(1..=2))
            .help("Command queues to open; all work goes to the first"),
        flag("worker-l1-size", "BYTES")
            .value_parser(positive_bytes)
            .help("Each core's allocatable L1 [default: the firmware's]"),
        flag("memory", "PRESET")
            .default_value("DRAM")
            .value_parser(value_parser!(Interleaving))
            .help("Where operands and results are interleaved: DRAM or L1"),
        flag("timeout", "SECONDS").value_parser(positive_seconds).help(
            "How long one upload, operation or timed sample may take before it counts as a \
             hang, in seconds or as `5m`. Loading ttnn, opening the card and resetting it get \
             30 s more [default: 120, and 3600 on the simulator]",
        ),
        flag("reset-command", "COMMAND").help(
            "Shell command that resets the card after a hang or crash; empty for none. It finds \
             the card in GR00T_BENCH_DEVICE_ID, and its /dev path in GR00T_BENCH_CARD \
             [default: `tt-smi -r` for that card, on silicon only]",
        ),
        flag("lock-file", "PATH")
            .conflicts_with("no-lock")
            .value_parser(value_parser!(PathBuf))
            .help(
                "The file to lock while the card is in use [default: GR00T_BENCH_LOCK_FILE, \
                 or one for each card, in /tmp]",
            ),
        flag("lock-wait", "SECONDS")
            .env(unless_empty("GR00T_BENCH_LOCK_WAIT"))
            .default_value("0")
            .value_parser(seconds)
            .help("How long to wait for another run to release the lock, or another ttnn job the card"),
        Arg::new("no-lock").long("no-lock").action(ArgAction::SetTrue).help(
            "Take no lock, because a wrapper script already holds one [also: \
             GR00T_BENCH_NO_LOCK=1]",
        ),
        flag("device-log", "PATH").value_parser(value_parser!(PathBuf)).help(
            "The file that the output of ttnn and the reset command is added to [default: a \
             new one in ~/.cache/gr00t-bench/logs, which keeps the last 50]",
        ),
    ]
}

impl clap::Args for DeviceOptions {
    fn augment_args(command: Command) -> Command {
        command.next_help_heading("Device").args(all_flags())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

fn defaulted<T: Copy + Send + Sync + 'static>(flags: &ArgMatches, id: &str) -> T {
    *flags.get_one(id).expect("the flag has a default")
}

impl clap::FromArgMatches for DeviceOptions {
    fn from_arg_matches(flags: &ArgMatches) -> Result<Self, clap::Error> {
        let is_stated = |flag: &Arg| {
            flags.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        let spelt = |flag: Arg| format!("--{}", flag.get_id());
        Ok(Self {
            stated: all_flags().into_iter().filter(is_stated).map(spelt).collect(),
            python: flags.get_one("python").cloned(),
            device_id: defaulted(flags, "device-id"),
            trace_region_size: defaulted(flags, "trace-region-size"),
            l1_small_size: defaulted(flags, "l1-small-size"),
            num_command_queues: defaulted(flags, "num-command-queues"),
            worker_l1_size: flags.get_one("worker-l1-size").cloned(),
            memory: defaulted(flags, "memory"),
            timeout: flags.get_one("timeout").cloned(),
            reset_command: flags.get_one("reset-command").cloned(),
            lock_file: flags.get_one("lock-file").cloned(),
            lock_wait: defaulted(flags, "lock-wait"),
            no_lock: defaulted(flags, "no-lock"),
            device_log: flags.get_one("device-log").cloned(),
        })
    }

    fn update_from_arg_matches(&mut self, flags: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(flags).map(|options| *self = options)
    }
}

/// A workflow passes a setting that it lacks as an empty variable, which counts as unset.
fn unless_empty(name: &'static str) -> Option<&'static str> {
    std::env::var_os(name).is_none_or(|value| !value.is_empty()).then_some(name)
}

fn bytes(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match &text[digits.len()..] {
        "" | "b" => 0,
        "k" | "kib" => 10,
        "m" | "mib" => 20,
        "g" | "gib" => 30,
        _ => return Err("the unit must be KiB, MiB or GiB".into()),
    };
    let count: u64 = digits.trim().parse().map_err(|_| "expected a whole number of bytes")?;
    let size = count.checked_mul(1 << shift).filter(|&size| size <= 32 << 30);
    size.ok_or_else(|| "it is more than a card's 32 GiB".into())
}

fn positive_bytes(text: &str) -> Result<u64, String> {
    Some(bytes(text)?).filter(|&size| size > 0).ok_or_else(|| "it must be above 0".into())
}

fn seconds(text: &str) -> Result<f64, String> {
    let with_unit = || humantime::parse_duration(text).ok().as_ref().map(Duration::as_secs_f64);
    let seconds = text.trim().parse().ok().or_else(with_unit);
    seconds
        .filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds))
        .ok_or_else(|| "expected seconds, or a time such as 5m, of at most 30 days".into())
}

fn positive_seconds(text: &str) -> Result<f64, String> {
    Some(seconds(text)?).filter(|&time| time > 0.0).ok_or_else(|| "it must be above 0".into())
}
