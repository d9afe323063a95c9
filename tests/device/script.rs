//! What a test tells the scripted device, and what the device notes down for the test.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use gr00t_bench::hardware::{DeviceKind, Fidelity, Grid};
use serde::{Deserialize, Serialize};

/// Matmuls at this fidelity meet the script's fault.
pub const VICTIM: Fidelity = Fidelity::HiFi3;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    Hang,
    Segfault,
    Exit,
    Refusal,
    Exception,
    OneWrongElement,
    /// The last row keeps whatever its buffer held.
    SkippedRow,
    WrongWhenReplayed,
    SkippedRowWhenReplayed,
    TraceRegionFull,
    SegfaultWhenCaptured,
    HangWhenReplayed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Script {
    pub kind: DeviceKind,
    pub grid: Grid,
    pub fault: Option<Fault>,
    /// Whether the fault leaves every later result wrong until the file `wedged` is removed.
    pub wedges: bool,
    /// How many buffers fit on the device.
    pub capacity: usize,
    /// What ttnn raises on opening the device.
    pub open_error: Option<String>,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            kind: DeviceKind::Silicon,
            grid: [11, 10],
            fault: None,
            wedges: false,
            capacity: 100,
            open_error: None,
        }
    }
}

impl Script {
    pub fn with(fault: Fault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    pub fn wedging(fault: Fault) -> Self {
        Self { wedges: true, ..Self::with(fault) }
    }
}

/// The folder that stands for the card. It outlives workers, and is passed as their `--python`.
#[derive(Clone)]
pub struct Board(pub PathBuf);

impl Board {
    pub fn program(&self, script: &Script) {
        fs::create_dir_all(&self.0).unwrap();
        fs::write(self.0.join("script"), serde_json::to_vec(script).unwrap()).unwrap();
    }

    pub fn script(&self) -> Script {
        serde_json::from_slice(&fs::read(self.0.join("script")).unwrap()).unwrap()
    }

    pub fn wedge(&self) {
        fs::write(self.0.join("wedged"), "").unwrap();
    }

    pub fn is_wedged(&self) -> bool {
        self.0.join("wedged").exists()
    }

    pub fn note(&self, event: &str) {
        let mut file =
            OpenOptions::new().create(true).append(true).open(self.0.join("events")).unwrap();
        file.write_all(format!("{event}\n").as_bytes()).unwrap();
    }

    pub fn events(&self) -> Vec<String> {
        let text = fs::read_to_string(self.0.join("events")).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    /// What followed `name` in each event that starts with it.
    pub fn noted(&self, name: &str) -> Vec<String> {
        self.events()
            .iter()
            .filter_map(|event| Some(event.strip_prefix(name)?.trim().to_owned()))
            .collect()
    }

    pub fn count(&self, name: &str) -> usize {
        self.noted(name).len()
    }
}
