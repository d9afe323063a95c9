//! The flags that say how to reach and look after the card.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::named_enum;

named_enum! {
    /// Where tensors are interleaved.
    pub enum Memory as "memory" {
        Dram = "DRAM" | "DRAM_MEMORY_CONFIG" | "ttnn.DRAM_MEMORY_CONFIG",
        L1 = "L1" | "L1_MEMORY_CONFIG" | "ttnn.L1_MEMORY_CONFIG",
    }
}

const MAX_SECONDS: f64 = 30.0 * 24.0 * 3600.0;

#[derive(Debug, Clone, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Device")]
pub struct DeviceOptions {
    /// The Python that has ttnn, or its environment's folder [default: the active environment, then
    /// python3]
    #[arg(long, value_name = "PATH", env = "GR00T_BENCH_PYTHON", value_parser = any_path())]
    #[serde(serialize_with = "lossy")]
    pub python: Option<PathBuf>,

    /// The card to open, as ttnn numbers them
    #[arg(env = unless_empty("GR00T_BENCH_DEVICE_ID"))]
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..4096))]
    pub device_id: u32,

    /// DRAM set aside for traces, in bytes or with a unit such as MiB
    #[arg(long, value_name = "BYTES", default_value = "67108864", value_parser = bytes)]
    pub trace_region_size: u64,

    /// Each core's small L1 region
    #[arg(long, value_name = "BYTES", default_value = "32768", value_parser = bytes)]
    pub l1_small_size: u64,

    /// Command queues to open
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=2))]
    pub num_command_queues: u32,

    /// Each core's allocatable L1 [default: the firmware's]
    #[arg(long, value_name = "BYTES", value_parser = positive_bytes)]
    pub worker_l1_size: Option<u64>,

    /// Where operands and results are interleaved: DRAM or L1
    #[arg(long, value_name = "PRESET", default_value = "DRAM")]
    pub memory: Memory,

    /// How long one step of a case may take before it counts as a hang, in seconds or as `5m`
    /// [default: 120, and 3600 on the simulator]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    pub timeout: Option<f64>,

    /// Shell command that resets the card after a hang or crash; empty for none [default: `tt-smi
    /// -r` for that card, on silicon only]
    #[arg(long, value_name = "COMMAND")]
    pub reset_command: Option<String>,

    /// The file to lock while the card is in use [default: GR00T_BENCH_LOCK_FILE, or one for each
    /// card, in /tmp]
    #[arg(long, value_name = "PATH", conflicts_with = "no_lock")]
    #[serde(serialize_with = "lossy")]
    pub lock_file: Option<PathBuf>,

    /// How long to wait for another run to release the lock, or another ttnn job the card
    #[arg(env = unless_empty("GR00T_BENCH_LOCK_WAIT"))]
    #[arg(long, value_name = "SECONDS", default_value_t = 0.0, value_parser = seconds)]
    pub lock_wait: f64,

    /// Take no lock, because a wrapper script already holds one [also: GR00T_BENCH_NO_LOCK=1]
    #[arg(long)]
    pub no_lock: bool,

    /// The file that ttnn's output is added to [default: a new one in ~/.cache/gr00t-bench/logs]
    #[arg(long, value_name = "PATH")]
    #[serde(serialize_with = "lossy")]
    pub device_log: Option<PathBuf>,
}

/// A workflow passes a setting that it lacks as an empty variable, which counts as unset.
fn unless_empty(name: &'static str) -> Option<&'static str> {
    std::env::var_os(name).is_none_or(|value| !value.is_empty()).then_some(name)
}

/// Lets an empty variable through, to count as unset.
fn any_path() -> impl clap::builder::TypedValueParser<Value = PathBuf> {
    clap::builder::TypedValueParser::map(clap::builder::OsStringValueParser::new(), PathBuf::from)
}

/// A path need not be UTF-8, but JSON must be.
fn lossy<S: serde::Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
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
