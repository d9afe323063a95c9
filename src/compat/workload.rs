//! The released trait for what is benchmarked.

use anyhow::Result;
use serde_json::{Map, Value};

use super::backend::{Adapted, Backend, Graph};
use super::hardware::MatmulCase;
use crate::backend::emulator::Emulator;
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph;
use crate::hardware::Platform;
use crate::report::{Report, Row, Shard};
use crate::sweep::runner::{Plan, Runner};
use crate::tensor::Tensor;
use crate::workload::measure::{Verdict, run_and_time};
use crate::workload::replay::{Replayed, VectorFile};
use crate::workload::{Description, Job, attention, dit, gemm, matmul};

/// What the runner needs from a sweep.
pub trait Workload {
    fn describe(&self) -> Description;
    fn plan(&self) -> Vec<Row>;
    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Backend,
        timing: TimingPlan,
    ) -> Result<(), BackendError>;

    fn graph(
        &mut self,
        _index: usize,
        _backend: &dyn Backend,
    ) -> Result<Option<Graph>, BackendError> {
        Ok(None)
    }

    fn derive(&self, _row: &mut Row) {}

    fn results(&self) -> Map<String, Value> {
        Map::new()
    }
}

macro_rules! workloads {
    ($($type:ty),+) => {$(
        impl Workload for $type {
            fn describe(&self) -> Description { Job::describe(self) }
            fn plan(&self) -> Vec<Row> { Job::plan(self) }
            fn run(&mut self, row: &mut Row, backend: &mut dyn Backend, timing: TimingPlan) -> Result<(), BackendError> {
                Job::run(self, row, &mut Adapted(backend), timing)
            }
            fn graph(&mut self, index: usize, backend: &dyn Backend) -> Result<Option<Graph>, BackendError> {
                Ok(Job::graph(self, index, backend.platform())?.as_ref().map(Graph::of).transpose()?)
            }
            fn derive(&self, row: &mut Row) { Job::derive(self, row) }
            fn results(&self) -> Map<String, Value> { Job::results(self) }
        }
    )+};
}

workloads!(
    attention::Attention,
    dit::DitSweep<'_>,
    dit::plan::Plan<'_>,
    gemm::BatchedGemm,
    matmul::MatmulSweep,
    crate::tune::Tuning
);

impl Job for Adapted<&mut dyn Workload> {
    fn describe(&self) -> Description {
        self.0.describe()
    }

    fn plan(&self) -> Vec<Row> {
        self.0.plan()
    }

    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        self.0.run(row, &mut Adapted(backend), timing)
    }

    fn graph(
        &mut self,
        index: usize,
        platform: &Platform,
    ) -> Result<Option<graph::Graph>, BackendError> {
        Ok(self
            .0
            .graph(index, &Emulator::standing_for(platform.clone()))?
            .as_ref()
            .map(Graph::typed)
            .transpose()?)
    }

    fn derive(&self, row: &mut Row) {
        self.0.derive(row);
    }

    fn results(&self) -> Map<String, Value> {
        self.0.results()
    }
}

impl Plan {
    pub fn new(workload: &dyn Workload, shard: Option<Shard>, only: &[String]) -> Result<Self> {
        Self::of(workload.describe(), workload.plan(), shard, only, &[])
    }
}

impl Runner {
    pub fn run(
        &self,
        plan: Plan,
        workload: &mut dyn Workload,
        backend: &mut dyn Backend,
    ) -> Result<Report> {
        self.run_and_amend(plan, &mut Adapted(workload), &mut Adapted(backend), |_| {})
    }
}

/// Fills in the row's accuracy, status and measured times, and returns the first run's outputs.
pub fn measure(
    row: &mut Row,
    backend: &mut dyn Backend,
    graph: &Graph,
    timing: TimingPlan,
    score: impl FnMut(&[Tensor]) -> Result<Verdict>,
) -> Result<Vec<Tensor>, BackendError> {
    run_and_time(row, &mut Adapted(backend), &graph.typed()?, timing, score)
}

impl matmul::Operands {
    /// A case that does not fit the operands gives a graph with no output.
    pub fn graph(&mut self, case: &MatmulCase) -> Graph {
        self.product(&case.into()).and_then(|graph| Graph::of(&graph)).unwrap_or_default()
    }
}

impl VectorFile {
    /// Runs the cases one by one as the iterator is read.
    pub fn replay<'a>(
        &'a self,
        backend: &'a mut dyn Backend,
    ) -> impl Iterator<Item = Result<Replayed>> + 'a {
        self.replay_on(Box::new(Adapted(backend)))
    }
}
