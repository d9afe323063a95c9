//! The times of one case or stage.

use serde::{Deserialize, Serialize};

use crate::metrics::Samples;

/// Each time is in microseconds for one call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Times {
    /// The timing model's µs for one call, which ranks cases only if nothing was measured.
    pub predicted_us: Option<f64>,
    /// The µs for one call in a replayed trace, measured on silicon: the median of `--reps`
    /// samples, each the mean of `--iters` calls.
    pub trace_us: Option<f64>,
    /// The µs for one call made without a trace, measured on silicon in the same way as `trace_us`.
    pub eager_us: Option<f64>,
    /// The samples behind `trace_us`, with their interquartile range as `spread_us`.
    pub trace_samples: Option<Samples>,
    /// The samples behind `eager_us`, with their interquartile range as `spread_us`.
    pub eager_samples: Option<Samples>,
}

impl Times {
    /// Adds up the stages' times. A figure that any stage lacks is absent.
    pub fn total(stages: &[Self]) -> Self {
        let samples = |of: fn(&Times) -> &Option<Samples>| {
            let all: Vec<&Samples> =
                stages.iter().map(|times| of(times).as_ref()).collect::<Option<_>>()?;
            let reps = all.iter().map(|samples| samples.us.len()).min()?;
            Samples::new(
                (0..reps).map(|rep| all.iter().map(|samples| samples.us[rep]).sum()).collect(),
            )
        };
        Self {
            predicted_us: stages.iter().map(|times| times.predicted_us).sum(),
            trace_us: stages.iter().map(|times| times.trace_us).sum(),
            eager_us: stages.iter().map(|times| times.eager_us).sum(),
            trace_samples: samples(|times| &times.trace_samples),
            eager_samples: samples(|times| &times.eager_samples),
        }
    }

    /// Returns the traced time, or the eager one if the trace failed.
    pub fn measured_us(&self) -> Option<f64> {
        self.trace_us.or(self.eager_us)
    }

    /// Returns the samples behind [`Self::measured_us`].
    pub fn measured_samples(&self) -> Option<&Samples> {
        self.trace_samples.as_ref().or(self.eager_samples.as_ref())
    }

    /// Returns the time that ranks a case. Measured and predicted times are never ranked together.
    pub fn ranking_us(&self, on_silicon: bool) -> Option<f64> {
        if on_silicon { self.measured_us() } else { self.predicted_us }
    }
}

/// A device reports these after it has timed a case.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AfterTiming {
    /// Whether the timed calls gave the same bits as the first call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_after_timing: Option<bool>,
    /// Why there is no traced time, if capturing or replaying the trace failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_error: Option<String>,
}

impl AsMut<Self> for AfterTiming {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}
