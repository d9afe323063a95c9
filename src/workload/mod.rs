//! The things that are benchmarked, each written once against a graph with its f64 reference.

pub mod attention;
pub mod dit;
pub mod gemm;
pub mod matmul;
pub mod measure;
pub mod replay;

use serde_json::{Map, Value};

pub use crate::compat::workload::Workload;

use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::Graph;
use crate::hardware::Platform;
use crate::report::{Kind, Row};

/// What the runner needs from a sweep. It runs the cases shape by shape, so a workload keeps only
/// the current shape's operands and reference.
pub(crate) trait Job {
    fn describe(&self) -> Description;

    /// Every case as a row with its keys and `predicted_us`. A row that is already `illegal` is not run.
    fn plan(&self) -> Vec<Row>;

    /// Runs case `row.index` and fills in the row. The runner turns an error into its status.
    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError>;

    /// The case as one graph, so that a shape's leaders can be timed again in rotation.
    fn graph(
        &mut self,
        _index: usize,
        _platform: &Platform,
    ) -> Result<Option<Graph>, BackendError> {
        Ok(None)
    }

    /// Fills in what follows from the row's times, such as TFLOPS. Called whenever they change.
    fn derive(&self, _row: &mut Row) {}

    /// The report's `results`, asked for before the first case and after the last.
    fn results(&self) -> Map<String, Value> {
        Map::new()
    }
}

pub struct Description {
    pub kind: Kind,
    /// Everything but the case ids and the seed that decides the results: the gate, the sampling,
    /// the input files' contents. `--resume` and `merge` refuse a report where it differs.
    pub identity: Value,
    /// What is generated rather than read from the user's files: `weights`, `inputs`.
    pub made_up: Vec<String>,
    pub notes: Vec<String>,
}
