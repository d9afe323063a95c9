//! One case on a backend: run, score, time, and score again.

use anyhow::Result;

use crate::backend::{BackendError, Executor, Timed, TimingPlan};
use crate::graph::Graph;
use crate::metrics::{Accuracy, Figure, Limits, Samples};
use crate::record::{AfterTiming, Row, Status, Times};
use crate::tensor::Tensor;

/// This is an output's accuracy and what the gate made of it. The default is an unchecked output.
#[derive(Debug, Clone, Default)]
pub struct GatedAccuracy {
    pub accuracy: Accuracy,
    /// This says why the output is inaccurate, if it is.
    pub failure: Option<String>,
}

impl GatedAccuracy {
    /// `others` holds the figures that the gate needs beside `accuracy`.
    pub fn judged(accuracy: Accuracy, others: &[Figure], gate: &Limits) -> Self {
        Self { failure: gate.failure(&accuracy, others), accuracy }
    }
}

/// Fills in the row's accuracy, status and measured times, and returns the first run's outputs.
///
/// `score` is not called on the mock. It is called a second time only if the timed calls gave other
/// bits than the first; the row's `same_after_timing` says which.
pub fn run_and_time<K: AsMut<AfterTiming>>(
    row: &mut Row<K>,
    executor: &mut dyn Executor,
    graph: &Graph,
    timing: TimingPlan,
    mut score: impl FnMut(&[Tensor]) -> Result<GatedAccuracy>,
) -> Result<Vec<Tensor>, BackendError> {
    let outputs = executor.run(graph)?;
    if !executor.platform().computes() {
        return Ok(outputs);
    }
    let gated = score(&outputs)?;
    row.accuracy = gated.accuracy;
    if let Some(reason) = gated.failure {
        row.fail(Status::Inaccurate, reason);
    }

    let Some(timed) = executor.time(graph, timing)? else { return Ok(outputs) };
    let Timed { eager_us, trace_us, trace_error, fault, outputs: timed_outputs } = timed;
    if executor.platform().is_silicon() {
        set_times(&mut row.times, Timed { eager_us, trace_us, ..Timed::default() });
    }
    if let Some(fault) = fault {
        return Err(fault);
    }
    let same = same_bits(&outputs, &timed_outputs);
    row.keys.as_mut().same_after_timing = Some(same);
    if !same && let GatedAccuracy { accuracy, failure: Some(reason) } = score(&timed_outputs)? {
        row.accuracy = accuracy;
        row.fail(Status::Inaccurate, format!("after timing: {reason}"));
    }
    if let Some(reason) = trace_error {
        row.keys.as_mut().trace_error = Some(reason.clone());
        row.error.get_or_insert(reason);
    }
    Ok(outputs)
}

/// Replaces the measured times with the medians of `timed`.
pub fn set_times(times: &mut Times, timed: Timed) {
    times.trace_samples = Samples::new(timed.trace_us);
    times.eager_samples = Samples::new(timed.eager_us);
    times.trace_us = times.trace_samples.as_ref().and_then(Samples::median);
    times.eager_us = times.eager_samples.as_ref().and_then(Samples::median);
}

pub fn same_bits(left: &[Tensor], right: &[Tensor]) -> bool {
    let bits = |tensor| bytemuck::cast_slice::<f32, u32>(Tensor::data(tensor));
    left.len() == right.len()
        && left.iter().zip(right).all(|(left, right)| bits(left) == bits(right))
}

/// Returns the output of a graph that has one, checked to hold as many values as its reference.
pub fn only_output(outputs: &[Tensor], values: usize) -> Result<&Tensor> {
    match outputs {
        [output] if output.data().len() == values => Ok(output),
        _ => {
            let shapes: Vec<_> = outputs.iter().map(Tensor::shape).collect();
            anyhow::bail!("expected one output of {values} values, but got shapes {shapes:?}")
        }
    }
}

/// Rounds `value` to a number of decimal places, for keys that are read by eye.
pub fn rounded(value: f64, places: i32) -> f64 {
    (value * 10f64.powi(places)).round() / 10f64.powi(places)
}
