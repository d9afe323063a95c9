//! Filling a variant's row from its finished stages.

use super::{Problem, Stage};
use crate::metrics::Accuracy;
use crate::record::{
    AfterTiming, DitKeys, Row, StageOutcome, StageScore, Status, Times, TimestepKeys,
};
use crate::tensor::Tensor;

/// This is one stage at one timestep, once it has run.
pub struct Finished {
    pub stage: Stage,
    pub step: usize,
    pub score: StageScore,
    /// The row holds the stage's status, accuracy and measured times.
    pub row: Row<AfterTiming>,
    pub out: Tensor,
}

/// Puts the first timestep's stages in the row itself, and every timestep's under `timesteps`.
pub fn record_stages(problem: &Problem, row: &mut Row<DitKeys>, finished: &[Finished]) {
    let key = |done: &Finished| problem.architecture().key(done.stage);
    for done in finished.iter().filter(|done| done.step == 0) {
        let Some(stage) = row.keys.stages.get_mut(&key(done)) else { continue };
        let (times, after_timing) = (done.row.times.clone(), AfterTiming::clone(&done.row.keys));
        stage.outcome = Some(StageOutcome::new(done.score.clone(), times, after_timing));
    }
    let Some(timesteps) = problem.timesteps() else { return };
    let at_step = |(step, timestep): (usize, u32)| {
        let stages = || finished.iter().filter(move |done| done.step == step);
        let scores = stages().map(|done| (key(done), done.score.clone())).collect();
        TimestepKeys { timestep, accuracy: worst(problem, stages()), stages: scores }
    };
    row.keys.timesteps = Some(timesteps.into_iter().enumerate().map(at_step).collect());
}

/// Returns the accuracy of the worst stage among those that the gate judges.
fn worst<'f>(problem: &Problem, finished: impl Iterator<Item = &'f Finished>) -> Accuracy {
    let badness = |done: &&Finished| (done.row.status != Status::Ok, done.row.rel_l2_or_infinity());
    let worst = finished
        .filter(|done| problem.is_judged(done.stage))
        .reduce(|worst, done| if badness(&done) > badness(&worst) { done } else { worst });
    worst.map(|done| done.row.accuracy.clone()).unwrap_or_default()
}

pub fn summarise(problem: &Problem, row: &mut Row<DitKeys>, finished: &[Finished]) {
    row.accuracy = worst(problem, finished.iter());
    let first_step = finished.iter().filter(|done| done.step == 0);
    let times: Vec<Times> = first_step.map(|done| done.row.times.clone()).collect();
    row.times = Times { predicted_us: row.times.predicted_us, ..Times::total(&times) };
    let failed = finished.iter().find(|done| done.row.status != Status::Ok);
    if let Some(done) = failed.or(finished.iter().find(|done| done.row.error.is_some())) {
        let place = format!("{}{}", problem.prefix(done.step), done.stage);
        row.fail(
            done.row.status,
            format!("{place}: {}", done.row.error.as_deref().unwrap_or_default()),
        );
    }
}
