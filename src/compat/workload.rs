//! The released trait for what is benchmarked, and the runner and measuring that go with it.

use anyhow::Result;
use serde_json::{Map, Value};

use super::backend::{Adapted, Backend, Graph};
use super::hardware::MatmulCase;
use super::report::{Kind, Report, Row, fields};
use crate::backend::emulator::Emulator;
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::hardware::Platform;
use crate::record::{AfterTiming, Lossless, Results, Shard, UnreadKeys};
use crate::tensor::Tensor;
use crate::workload::replay::{Replayed, VectorFile};
use crate::workload::{GatedAccuracy, Job, Overview, dit, matmul};
use crate::{graph, record, runner, workload};

#[deprecated = "run the subcommands instead"]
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

pub struct Description {
    pub kind: Kind,
    pub identity: Value,
    pub made_up: Vec<String>,
    pub notes: Vec<String>,
}

impl Row {
    /// Lets `change` work on the row as one with the keys `K`.
    fn change<K, T>(&mut self, change: impl FnOnce(&mut record::Row<K>) -> T) -> Result<T>
    where
        K: serde::Serialize + serde::de::DeserializeOwned,
    {
        let mut typed = self.with_keys(|_| ()).parsed()?;
        let outcome = change(&mut typed);
        *self = Self::of(typed);
        Ok(outcome)
    }

    fn unread(&self) -> record::Row<UnreadKeys> {
        self.with_keys(|keys| UnreadKeys::of(keys, String::new()))
    }
}

impl<J: Job> Workload for J {
    fn describe(&self) -> Description {
        let Overview { kind, identity, made_up, notes } = Job::describe(self);
        let kind = kind.name().parse().expect("a public job has a released kind");
        Description { kind, identity, made_up, notes }
    }

    fn plan(&self) -> Vec<Row> {
        Job::plan(self).into_iter().map(Row::of).collect()
    }

    fn run(
        &mut self,
        row: &mut Row,
        backend: &mut dyn Backend,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        row.change(|row| Job::run(self, row, &mut Adapted(backend), timing))?
    }

    fn graph(
        &mut self,
        index: usize,
        backend: &dyn Backend,
    ) -> Result<Option<Graph>, BackendError> {
        Ok(Job::graph(self, index, backend.platform())?.as_ref().map(Graph::of).transpose()?)
    }

    fn derive(&self, row: &mut Row) {
        _ = row.change(|row| self.derive_rates(row));
    }

    fn results(&self) -> Map<String, Value> {
        fields(Job::results(self))
    }
}

fn overview(workload: &dyn Workload) -> Overview {
    let Description { kind, identity, made_up, notes } = workload.describe();
    Overview { kind: kind.into(), identity, made_up, notes }
}

impl Job for Adapted<&mut dyn Workload> {
    type Keys = UnreadKeys;

    fn describe(&self) -> Overview {
        overview(self.0)
    }

    fn plan(&self) -> Vec<record::Row<UnreadKeys>> {
        self.0.plan().iter().map(Row::unread).collect()
    }

    fn run(
        &mut self,
        row: &mut record::Row<UnreadKeys>,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let mut released = Row::of(row.clone());
        let outcome = self.0.run(&mut released, &mut Adapted(executor), timing);
        *row = released.unread();
        outcome
    }

    fn graph(
        &mut self,
        index: usize,
        platform: &Platform,
    ) -> Result<Option<graph::Graph>, BackendError> {
        let graph = self.0.graph(index, &Emulator::standing_for(platform.clone()))?;
        Ok(graph.as_ref().map(Graph::typed).transpose()?)
    }

    fn derive_rates(&self, row: &mut record::Row<UnreadKeys>) {
        let mut released = Row::of(row.clone());
        self.0.derive(&mut released);
        *row = released.unread();
    }

    fn results(&self) -> Lossless<Results> {
        Lossless::read(self.0.results(), |_| Results::None)
    }
}

#[deprecated = "run the subcommands instead"]
pub mod runner_api {
    use super::*;
    pub use crate::runner::Runner;

    pub struct Plan {
        pub rows: Vec<Row>,
        plan: runner::Plan<UnreadKeys>,
    }

    impl Plan {
        pub fn new(workload: &dyn Workload, shard: Option<Shard>, only: &[String]) -> Result<Self> {
            let rows = workload.plan().iter().map(Row::unread).collect();
            let mut plan = runner::Plan::new(overview(workload), rows, shard, only, &[])?;
            Ok(Self { rows: plan.rows.drain(..).map(Row::of).collect(), plan })
        }
    }

    impl Runner {
        pub fn run(
            &self,
            plan: Plan,
            workload: &mut dyn Workload,
            backend: &mut dyn Backend,
        ) -> Result<Report> {
            let Plan { rows, mut plan } = plan;
            plan.rows = rows.iter().map(Row::unread).collect();
            Report::of(self.execute(plan, &mut Adapted(workload), &mut Adapted(backend))?)
        }
    }
}

#[deprecated = "use --shard"]
pub mod shard {
    use super::*;

    pub fn select(rows: Vec<Row>, kind: Kind, shard: Shard) -> Vec<Row> {
        let rows =
            runner::shard::select(rows.iter().map(Row::unread).collect(), kind.into(), shard);
        rows.into_iter().map(Row::of).collect()
    }
}

#[deprecated = "run the subcommands instead"]
pub mod measure {
    use super::*;
    pub use crate::workload::measurement::{
        GatedAccuracy as Verdict, only_output, rounded, same_bits, set_times,
    };

    /// Fills in the row's accuracy, status and measured times, and returns the first run's outputs.
    pub fn measure(
        row: &mut Row,
        backend: &mut dyn Backend,
        graph: &Graph,
        timing: TimingPlan,
        score: impl FnMut(&[Tensor]) -> Result<GatedAccuracy>,
    ) -> Result<Vec<Tensor>, BackendError> {
        let (graph, executor) = (graph.typed()?, &mut Adapted(backend));
        row.change::<AfterTiming, _>(|row| {
            workload::run_and_time(row, executor, &graph, timing, score)
        })?
    }
}

impl dit::Golden {
    pub fn results(&self, problem: &dit::Problem) -> Map<String, Value> {
        fields(self.findings(problem))
    }
}

impl dit::Problem {
    pub fn summary(&self) -> Value {
        fields(self.model_summary()).into()
    }
}

pub fn case_id(shape_key: &str, case: &MatmulCase, variant: &str) -> String {
    record::case_id(shape_key, &case.into(), variant, Default::default())
}

impl matmul::Operands {
    pub fn new(
        problem: &std::sync::Arc<matmul::Problem>,
        seed: u64,
        sampled: bool,
    ) -> Result<Self> {
        Self::of(problem, 1, None, seed, sampled)
    }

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
