//! Signs of life from the worker.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::Result;
use crate::backend::BackendError;
use crate::backend::device::protocol::{self, Reply};

/// Tells the supervisor that the worker is alive, and learns when the supervisor has hung up.
pub struct Heartbeat<'a> {
    socket: &'a mut UnixStream,
    last: Option<(String, Instant)>,
}

impl<'a> Heartbeat<'a> {
    pub fn new(socket: &'a mut UnixStream) -> Self {
        Self { socket, last: None }
    }

    /// `stage` completes "while ...". Repeats are spaced out, so that samples are rarely disturbed.
    pub fn report(&mut self, stage: &str) -> Result<()> {
        const SPACING: Duration = Duration::from_millis(50);
        if self.last.as_ref().is_some_and(|(last, at)| last == stage && at.elapsed() < SPACING) {
            return Ok(());
        }
        self.last = Some((stage.into(), Instant::now()));
        self.send(&Reply::Working(stage.into()))
    }

    pub fn send(&mut self, reply: &Reply) -> Result<()> {
        protocol::send(self.socket, reply).map_err(|_| BackendError::Interrupted)
    }
}
