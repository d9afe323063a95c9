//! The card, driven through ttnn in a supervised child process.

mod options;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use options::{DeviceOptions, Memory};

use super::{Backend, BackendError};
use crate::hardware::Grid;

/// Whether this machine has a card, usable or not.
pub fn card_present(_options: &DeviceOptions) -> bool {
    std::fs::read_dir("/dev/tenstorrent").is_ok_and(|mut nodes| nodes.next().is_some())
}

pub fn open(
    _options: &DeviceOptions,
    _expected_grid: Grid,
    _expected_dram_grid: Grid,
    _interrupted: Arc<AtomicBool>,
) -> Result<Box<dyn Backend>, BackendError> {
    Err(BackendError::Unusable("the device backend is not built yet".into()))
}
