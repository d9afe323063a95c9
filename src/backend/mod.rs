//! Where operations run. A workload describes its work as a graph and never knows which
//! backend runs it.

pub mod device;
pub mod emulator;

use serde::{Deserialize, Serialize};

use crate::graph;
use crate::hardware::Platform;
use crate::tensor::Tensor;

/// A backend: the emulator, or a device.
pub trait Executor {
    fn platform(&self) -> &Platform;

    /// Runs the graph once and returns its outputs.
    /// On the mock their values mean nothing: see [`Platform::computes`].
    fn run(&mut self, graph: &graph::Graph) -> Result<Vec<Tensor>, BackendError>;

    /// Times the graph's timed part. `None` where there is nothing to time: the emulator and the mock.
    fn time(
        &mut self,
        graph: &graph::Graph,
        plan: TimingPlan,
    ) -> Result<Option<Timed>, BackendError>;

    /// The lowest clock during the timings since the last call, where the card's driver offers it.
    fn take_min_aiclk_mhz(&mut self) -> Option<f64> {
        None
    }

    /// Waits for the device and releases it.
    fn close(&mut self) -> Result<(), BackendError>;
}

/// `reps` samples, each the mean of `iters` calls, after `warmup` calls.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TimingPlan {
    pub warmup: usize,
    pub iters: usize,
    pub reps: usize,
}

impl TimingPlan {
    pub const UNTIMED: Self = Self { warmup: 0, iters: 0, reps: 0 };
}

#[derive(Debug, Clone, Default)]
pub struct Timed {
    /// Microseconds a call, one sample a repetition. Empty anywhere but on silicon.
    pub eager_us: Vec<f64>,
    pub trace_us: Vec<f64>,
    /// Why there is no traced figure, if capture or replay failed.
    pub trace_error: Option<String>,
    /// A hang or a crash that came after the eager samples, which are then all that there is.
    pub fault: Option<BackendError>,
    /// What the last timed call wrote, for the check after timing.
    pub outputs: Vec<Tensor>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum BackendError {
    /// The operation was refused before it ran.
    #[error("{0}")]
    Illegal(String),
    /// This case failed; the backend can take the next.
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Hang(String),
    #[error("{0}")]
    Crash(String),
    /// No further case can run.
    #[error("{0}")]
    Unusable(String),
    #[error("interrupted")]
    Interrupted,
}

impl BackendError {
    /// Says at which `place` of a case the error arose.
    pub fn within(mut self, place: impl std::fmt::Display) -> Self {
        use BackendError::{Crash, Failed, Hang, Illegal};
        if let Illegal(reason) | Failed(reason) | Hang(reason) | Crash(reason) = &mut self {
            *reason = format!("{place}: {reason}");
        }
        self
    }
}

impl From<anyhow::Error> for BackendError {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Failed(format!("{error:#}")))
    }
}
