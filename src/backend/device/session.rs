//! What lasts for a whole run, however many workers it takes: the card, its lock and the log.

use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::card::{Host, PciCard};
use super::log::Log;
use super::{DeviceOptions, environment, lock};
use crate::backend::BackendError;
use crate::hardware::{DeviceKind, Grid, Platform};

pub struct CardSession {
    pub options: DeviceOptions,
    pub python: PathBuf,
    /// `None` if the machine has none, or ttnn is told to use the mock or the simulator.
    pub card: Option<PciCard>,
    pub log: Rc<Log>,
    pub interrupted: Arc<AtomicBool>,
    /// The compute grid and the DRAM grid.
    expected_grids: [Grid; 2],
    lock: Option<File>,
}

impl CardSession {
    pub fn new(
        options: &DeviceOptions,
        expected_grids: [Grid; 2],
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self, BackendError> {
        let visible = std::env::var(environment::VISIBLE_DEVICES).ok();
        let card = match environment::stand_in() {
            Some(_) => None,
            None => Host::this()
                .select(options.device_id, visible.as_deref())
                .map_err(BackendError::Unusable)?,
        };
        let log = Log::open(options.device_log.as_deref()).map_err(|error| {
            BackendError::Unusable(format!(
                "cannot write the device's log: {error}; choose another --device-log"
            ))
        })?;
        let python = environment::python(options.python.as_deref());
        let options = options.clone();
        Ok(Self { options, python, card, log: log.into(), interrupted, expected_grids, lock: None })
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Holds the card's lock for the rest of the session, unless `--no-lock` is given.
    pub fn lock(&mut self) -> Result<(), BackendError> {
        let name = match &self.card {
            Some(card) => {
                format!("card-{}", card.pci_address.clone().unwrap_or(card.number.to_string()))
            }
            None => {
                let kind = environment::stand_in().map_or("card", DeviceKind::name);
                format!("{kind}-{}", self.options.device_id)
            }
        };
        if let Some(path) = lock::path(&self.options, &name)? {
            let patience = Duration::from_secs_f64(self.options.lock_wait);
            self.lock = Some(lock::acquire(&path, patience, || self.is_interrupted())?);
        }
        Ok(())
    }

    /// The address of the one card that a worker may see, on a host with several. Left alone, ttnn
    /// opens them all, which would block other runs and their resets.
    pub fn only_card(&self) -> Option<&str> {
        self.card.as_ref().filter(|card| !card.is_alone)?.pci_address.as_deref()
    }

    /// How long one step may take.
    pub fn patience(&self, kind: Option<DeviceKind>) -> Duration {
        let usual = if kind == Some(DeviceKind::Simulator) { 3600.0 } else { 120.0 };
        Duration::from_secs_f64(self.options.timeout.unwrap_or(usual))
    }

    /// How long loading, opening or resetting may take. A short `--timeout` must not cut those off.
    pub fn start_patience(&self) -> Duration {
        self.patience(environment::stand_in()) + Duration::from_secs(30)
    }

    /// Every config is sized for the expected grids, so any others would be measured wrongly.
    pub fn check_grids(&self, platform: &Platform) -> Result<(), BackendError> {
        let [compute, dram] = self.expected_grids;
        let show = |[columns, rows]: Grid| format!("{columns}x{rows}");
        let found_dram = platform.facts.get("dram_grid_size").cloned();
        let found_dram = found_dram.and_then(|grid| serde_json::from_value::<Grid>(grid).ok());
        if let Some(found) = found_dram.filter(|&found| found != dram) {
            return Err(BackendError::Unusable(format!(
                "the device's DRAM grid is {} (compute grid {}), but the sweep expects {} ({}); \
                 it may not be a Blackhole p150",
                show(found),
                show(platform.grid),
                show(dram),
                show(compute),
            )));
        }
        if platform.grid != compute {
            let (found, expected) = (show(platform.grid), show(compute));
            return Err(BackendError::Unusable(format!(
                "the device's compute grid is {found}, but the sweep expects {expected}; \
                 pass --grid {found} to run on this one"
            )));
        }
        Ok(())
    }
}
