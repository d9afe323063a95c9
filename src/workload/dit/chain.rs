//! A variant on its way through the DiT's stages.

use super::golden::Golden;
use super::problem::DitProblem;
use super::score::{FinishedStage, unpadded};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::metrics::Limits;
use crate::models::Loader;
use crate::precision::Stage;
use crate::record::{AfterTiming, Row, StageScore};
use crate::tensor::{Tensor, round_to_bf16};
use crate::workload::measurement::run_and_time;
use crate::workload::network::NamedOutputs;

pub(super) struct Chain<'a> {
    problem: &'a DitProblem,
    golden: &'a Golden,
    gate: &'a Limits,
    /// Each timestep's last output, if the next stage takes that.
    carried: Vec<Option<Tensor>>,
    pub finished: Vec<FinishedStage>,
    pub outputs: NamedOutputs,
}

impl<'a> Chain<'a> {
    pub fn new(problem: &'a DitProblem, golden: &'a Golden, gate: &'a Limits) -> Self {
        let carried = vec![None; problem.steps.len()];
        Self { problem, golden, gate, carried, finished: Vec::new(), outputs: Vec::new() }
    }

    /// Runs and scores the stage at `place` among the problem's, at every timestep.
    pub fn advance(
        &mut self,
        (place, stage): (usize, &Stage),
        loader: &Loader,
        executor: &mut dyn Executor,
        timing: TimingPlan,
    ) -> Result<(), BackendError> {
        let (problem, which) = (self.problem, self.problem.stages[place]);
        for (step, target) in self.golden.targets[place].iter().enumerate() {
            let carried = self.carried[step].take();
            let input = carried.unwrap_or_else(|| target.input.map(round_to_bf16));
            let graph = loader.graph(&problem.dit, stage, [0, step], input.data())?;
            let mut row = Row::planned(String::new(), String::new(), AfterTiming::default());
            let mut first_score = None;
            let outputs = run_and_time(&mut row, executor, &graph, timing, |outputs| {
                let score = StageScore::of(outputs, &input, target)?;
                // A second call means that timing changed the bits, so any stage is then gated.
                let is_gated = problem.is_judged(which) || first_score.is_some();
                let gated = score.judged(is_gated.then_some(self.gate));
                first_score.get_or_insert(score);
                Ok(gated)
            })
            .map_err(|error| error.within(which))?;

            let computes = executor.platform().computes();
            if let Some(padded) = outputs.into_iter().next().filter(|_| computes) {
                let name = format!("{}{which}.out", problem.prefix(step));
                self.outputs.push((name, unpadded(&padded, &target.out)?.into()));
                self.carried[step] = problem.chain.then_some(padded);
            }
            let score = first_score.unwrap_or_else(|| StageScore::unscored(target));
            self.finished.push(FinishedStage { stage: which, step, score, row });
        }
        Ok(())
    }
}
