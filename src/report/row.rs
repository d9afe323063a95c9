//! One case's result, in the form that all workloads share.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::metrics::{Accuracy, Samples};
use crate::named_enum;

named_enum! {
    pub enum Status as "status" {
        Ok = "ok",
        Illegal = "illegal",
        Inaccurate = "inaccurate",
        Error = "error",
        Hang = "hang",
        Crash = "crash",
    }
}

impl Status {
    /// Whether the case broke, as opposed to giving a finding.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Error | Self::Hang | Self::Crash)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Times {
    /// From the timing model, never from a clock.
    pub predicted_us: Option<f64>,
    /// Measured, so present only on silicon.
    pub trace_us: Option<f64>,
    pub eager_us: Option<f64>,
    pub trace_samples: Option<Samples>,
    pub eager_samples: Option<Samples>,
}

impl Times {
    /// The traced time, or the eager one if the trace failed.
    pub fn measured_us(&self) -> Option<f64> {
        self.trace_us.or(self.eager_us)
    }

    /// The samples behind [`Self::measured_us`].
    pub fn measured_samples(&self) -> Option<&Samples> {
        self.trace_samples.as_ref().or(self.eager_samples.as_ref())
    }

    /// The time that ranks a case. Measured and predicted times are never ranked together.
    pub fn ranking_us(&self, on_silicon: bool) -> Option<f64> {
        if on_silicon { self.measured_us() } else { self.predicted_us }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The same in every run that holds this case.
    pub id: String,
    /// The case's place in the whole sweep, from 0.
    pub index: usize,
    /// Cases with the same shape share operands and a shard, and compete for one winner.
    pub shape: String,
    pub status: Status,
    pub error: Option<String>,
    #[serde(flatten)]
    pub times: Times,
    #[serde(flatten)]
    pub accuracy: Accuracy,
    /// The workload's own keys.
    #[serde(flatten)]
    pub detail: Map<String, Value>,
}

impl Row {
    /// A case that has not run yet. The runner numbers it.
    pub fn planned(id: String, shape: String, detail: impl Serialize) -> Self {
        Self {
            id,
            index: 0,
            shape,
            status: Status::Ok,
            error: None,
            times: Times::default(),
            accuracy: Accuracy::default(),
            detail: fields(detail),
        }
    }

    pub fn fail(&mut self, status: Status, reason: impl Into<String>) {
        self.status = status;
        self.error = Some(reason.into());
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.detail.insert(key.into(), serde_json::to_value(value).unwrap_or_default());
    }

    /// Whether the row was computed on the host for comparison, and so cannot win.
    pub fn is_baseline(&self) -> bool {
        self.detail.get("baseline") == Some(&Value::Bool(true))
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.detail.get(key)?.as_f64()
    }

    /// A key's value as text, or `-` if there is none.
    pub fn text(&self, key: &str) -> String {
        match self.detail.get(key) {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Null) | None => "-".into(),
            Some(value) => value.to_string(),
        }
    }
}

/// A struct's fields as JSON keys.
pub fn fields(value: impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}
