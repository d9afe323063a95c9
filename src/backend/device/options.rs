//! How to reach and look after the card.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::hardware::Placement;
use crate::named_enum;

named_enum! {
    /// Where tensors are interleaved.
    pub enum Interleaving as "memory" {
        Dram = "DRAM" | "DRAM_MEMORY_CONFIG" | "ttnn.DRAM_MEMORY_CONFIG",
        L1 = "L1" | "L1_MEMORY_CONFIG" | "ttnn.L1_MEMORY_CONFIG",
    }
}

impl Interleaving {
    pub fn placement(self) -> Placement {
        match self {
            Self::Dram => Placement::Dram,
            Self::L1 => Placement::L1,
        }
    }
}

/// `cli/device_flags.rs` describes each field. Sizes are in bytes, and times in seconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceOptions {
    #[serde(serialize_with = "lossy_path")]
    pub python: Option<PathBuf>,
    pub device_id: u32,
    pub trace_region_size: u64,
    pub l1_small_size: u64,
    pub num_command_queues: u32,
    pub worker_l1_size: Option<u64>,
    pub memory: Interleaving,
    pub timeout: Option<f64>,
    pub reset_command: Option<String>,
    #[serde(serialize_with = "lossy_path")]
    pub lock_file: Option<PathBuf>,
    pub lock_wait: f64,
    pub no_lock: bool,
    #[serde(serialize_with = "lossy_path")]
    pub device_log: Option<PathBuf>,
    /// The flags that the command line gave, such as `--memory`.
    #[serde(skip)]
    pub stated: Vec<String>,
}

impl DeviceOptions {
    /// Where the user asked for tensors to lie, if at all.
    pub fn stated_memory(&self) -> Option<Placement> {
        self.stated.iter().any(|flag| flag == "--memory").then_some(self.memory.placement())
    }
}

/// A path need not be UTF-8, but JSON must be.
pub fn lossy_path<S: serde::Serializer>(
    path: &Option<PathBuf>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}
