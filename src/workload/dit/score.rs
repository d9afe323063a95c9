//! Scoring each stage's outputs against their goldens, and filling a variant's row from them.

use anyhow::{Result, ensure};

use super::golden::{StageGolden, accuracy};
use super::problem::DitProblem;
use crate::metrics::{Accuracy, Limits};
use crate::models::dit::DitStage;
use crate::record::{
    AfterTiming, DitKeys, Row, StageOutcome, StageScore, Status, Times, TimestepKeys,
};
use crate::tensor::Tensor;
use crate::workload::measurement::GatedAccuracy;

/// Returns the real rows of a padded `[1, 1, rows, cols]` tensor, in the shape of `like`.
pub fn unpadded(tensor: &Tensor, like: &Tensor) -> Result<Tensor> {
    ensure!(
        tensor.batch() == 1 && tensor.cols() == like.cols() && tensor.rows() >= like.rows(),
        "an output has shape {:?}, which does not hold {:?}",
        tensor.shape(),
        like.shape()
    );
    Tensor::new(like.shape(), tensor.data()[..like.data().len()].to_vec())
}

fn minus(left: &Tensor, right: &Tensor) -> Tensor {
    let mut difference = left.clone();
    difference.data_mut().iter_mut().zip(right.data()).for_each(|(left, right)| *left -= right);
    difference
}

impl StageScore {
    /// An unscored stage has every key that [`Self::of`] gives, with null figures.
    pub fn unscored(target: &StageGolden) -> Self {
        let in_blocks = (!target.branches.is_empty()).then(Accuracy::default);
        Self {
            out_minus_in_vs_fp32_golden: in_blocks.clone(),
            attn_out_vs_fp32_golden: in_blocks.clone(),
            ff_out_vs_fp32_golden: in_blocks,
            out_vs_official_bf16_run_pcc: target.official_bf16.as_ref().map(|_| None),
            ..Self::default()
        }
    }

    /// Scores the `outputs` that a stage's graph gave for `input`.
    pub fn of(outputs: &[Tensor], input: &Tensor, target: &StageGolden) -> Result<Self> {
        let expected = 1 + target.branches.len();
        ensure!(
            outputs.len() == expected,
            "expected {expected} outputs, but got {}",
            outputs.len()
        );
        let out = unpadded(&outputs[0], &target.out)?;
        let branch = |index: usize| {
            let score =
                |golden| anyhow::Ok(accuracy(&unpadded(&outputs[1 + index], golden)?, golden));
            target.branches.get(index).map(score).transpose()
        };
        let added = || accuracy(&minus(&out, input), &minus(&target.out, &target.input));
        let padding = &outputs[0].data()[out.data().len()..];
        Ok(Self {
            out_vs_fp32_golden: accuracy(&out, &target.out),
            out_minus_in_vs_fp32_golden: (!target.branches.is_empty()).then(added),
            attn_out_vs_fp32_golden: branch(0)?,
            ff_out_vs_fp32_golden: branch(1)?,
            out_vs_official_bf16_run_pcc: target
                .official_bf16
                .as_ref()
                .map(|run| accuracy(&out, run).pcc),
            pad_rows_finite: Some(padding.iter().all(|value| value.is_finite())),
        })
    }

    /// Without a gate, only values that are not finite fail.
    pub fn judged(&self, gate: Option<&Limits>) -> GatedAccuracy {
        let accuracy = self.out_vs_fp32_golden.clone();
        let mut gated = GatedAccuracy::judged(accuracy, &[], gate.unwrap_or(&Limits::default()));
        if self.pad_rows_finite == Some(false) {
            gated.failure.get_or_insert_with(|| "the padding rows are not finite".into());
        }
        gated
    }
}

/// This is one stage at one timestep, once it has run.
pub struct FinishedStage {
    pub stage: DitStage,
    pub step: usize,
    pub score: StageScore,
    /// The row holds the stage's status, accuracy and measured times.
    pub row: Row<AfterTiming>,
}

/// Puts the first timestep's stages in the row itself, and every timestep's under `timesteps`.
pub fn record_stages(problem: &DitProblem, row: &mut Row<DitKeys>, finished: &[FinishedStage]) {
    let key = |done: &FinishedStage| problem.architecture().key(done.stage);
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
fn worst<'f>(problem: &DitProblem, finished: impl Iterator<Item = &'f FinishedStage>) -> Accuracy {
    let badness =
        |done: &&FinishedStage| (done.row.status != Status::Ok, done.row.rel_l2_or_infinity());
    let worst = finished
        .filter(|done| problem.is_judged(done.stage))
        .reduce(|worst, done| if badness(&done) > badness(&worst) { done } else { worst });
    worst.map(|done| done.row.accuracy.clone()).unwrap_or_default()
}

pub fn summarise(problem: &DitProblem, row: &mut Row<DitKeys>, finished: &[FinishedStage]) {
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
