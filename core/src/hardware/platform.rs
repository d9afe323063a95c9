//! What a run's numbers came from.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Grid;
use crate::named_enum;

named_enum! {
    pub enum BackendKind as "backend" {
        Emulator = "emulator",
        Device = "device",
    }
}

named_enum! {
    pub enum DeviceKind as "device kind" {
        Silicon = "silicon",
        Simulator = "simulator",
        Mock = "mock",
    }
}

/// A report's `device`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Platform {
    /// `None` on the emulator.
    pub kind: Option<DeviceKind>,
    #[serde(rename = "compute_with_storage_grid_size")]
    pub grid: Grid,
    /// The release that ran, or that the emulator follows.
    pub ttnn_version: Option<String>,
    /// Tells one physical card from another, where the driver offers it.
    pub board_id: Option<String>,
    /// Everything else worth recording: `arch`, `dram_grid_size`, firmware, clock and so on.
    #[serde(flatten)]
    pub facts: Map<String, Value>,
}

impl Platform {
    pub fn backend(&self) -> BackendKind {
        if self.kind.is_some() { BackendKind::Device } else { BackendKind::Emulator }
    }

    /// Whether outputs hold real values. The mock only validates.
    pub fn computes(&self) -> bool {
        self.kind != Some(DeviceKind::Mock)
    }

    /// Whether times are measured.
    pub fn is_silicon(&self) -> bool {
        self.kind == Some(DeviceKind::Silicon)
    }

    /// `emulator`, `silicon`, `simulator` or `mock`.
    pub fn label(&self) -> &'static str {
        self.kind.map_or("emulator", DeviceKind::name)
    }
}
