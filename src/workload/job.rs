//! What the runner needs from a sweep.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::Platform;
use crate::record::{AnyKeys, Keys, Kind, Lossless, Report, Results, Row};

/// The runner takes a job's cases shape by shape, so a job keeps only the current shape's operands
/// and reference.
pub trait Job {
    type Keys: Keys + Clone + Serialize + DeserializeOwned + Into<AnyKeys>;

    fn describe(&self) -> Overview;

    /// Returns every case as a row with its keys and `predicted_us`. A row that is already
    /// `illegal` is not run.
    fn plan(&self) -> Vec<Row<Self::Keys>>;

    /// The runner calls this once it has accepted the run. A job writes no file before it.
    fn begin(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Says whether a resumed case has all its files. One that lacks any runs again.
    fn is_whole(&self, _row: &Row<Self::Keys>) -> bool {
        true
    }

    /// Runs case `row.index` and fills in the row. The runner turns an error into its status.
    fn run(
        &mut self,
        row: &mut Row<Self::Keys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError>;

    /// Returns the case as one graph, so that a shape's leaders can be timed again in rotation.
    fn graph(&mut self, index: usize, platform: &Platform) -> Result<Option<Graph>, BackendError>;

    /// Fills in what follows from the row's times, such as TFLOPS, whenever they change.
    fn derive_rates(&self, _row: &mut Row<Self::Keys>) {}

    /// The runner asks for the report's `results` before the first case and after the last.
    fn results(&self) -> Lossless<Results> {
        Lossless::default()
    }

    /// Adds what only a complete report shows, just before its last save.
    fn conclude(&self, _report: &mut Report<Self::Keys>) {}
}

#[derive(Clone)]
pub struct Overview {
    pub kind: Kind,
    /// This holds everything but the case ids and the seed that decides the results: the gate, the
    /// sampling, the input files' contents. `--resume` and `merge` refuse a report where it differs.
    pub identity: Value,
    /// This lists what is generated rather than read from the user's files: `weights`, `inputs`.
    pub made_up: Vec<String>,
    pub notes: Vec<String>,
}

impl Overview {
    pub fn new<'a>(
        kind: Kind,
        identity: Value,
        made_up: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let made_up = made_up.into_iter().map(String::from).collect();
        Self { kind, identity, made_up, notes: Vec::new() }
    }
}
