//! The card, driven through ttnn in a supervised child process.
//!
//! `supervisor` is the backend. It reaches the [`worker`] through `child`, which speaks `protocol`.

mod card;
mod child;
mod connection;
pub mod doctor;
mod environment;
mod health;
mod lock;
mod log;
mod options;
mod processes;
mod protocol;
mod remedy;
mod reset;
mod session;
mod supervisor;
pub mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use environment::{MOCK, SIMULATOR, python, variable};
pub use options::{DeviceOptions, Interleaving, lossy_path};
pub use processes::{GRACE, TICK};

use super::{BackendError, Executor};
use crate::hardware::{DeviceKind, Grid};
use card::Host;
use session::CardSession;
use supervisor::Supervisor;

/// Whether this machine has a card, usable or not.
pub fn card_present() -> bool {
    let host = Host::this();
    !host.cards().is_empty() || !host.pci_addresses().is_empty()
}

/// What ttnn would open: the stand-in that its variables name, or else a card.
pub fn kind() -> Result<DeviceKind, BackendError> {
    let card = card_present().then_some(DeviceKind::Silicon);
    let absent =
        || BackendError::Unusable("there is no card; `gr00t-bench doctor` says more".into());
    environment::stand_in().or(card).ok_or_else(absent)
}

/// Keeps other runs off the card until the result is dropped, for a program that opens it itself.
pub fn hold(
    options: &DeviceOptions,
    interrupted: Arc<AtomicBool>,
) -> Result<impl Sized + use<>, BackendError> {
    let mut session = CardSession::new(options, Default::default(), interrupted)?;
    session.lock().map(|()| session)
}

/// Locks the card, starts a worker on it, and checks its compute grid and DRAM grid.
pub fn start(
    options: &DeviceOptions,
    expected_grids: [Grid; 2],
    interrupted: Arc<AtomicBool>,
) -> Result<Box<dyn Executor>, BackendError> {
    let mut session = CardSession::new(options, expected_grids, interrupted)?;
    session.lock()?;
    Ok(Box::new(Supervisor::start(session)?))
}
