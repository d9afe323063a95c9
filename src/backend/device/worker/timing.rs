//! Timing a program's timed part, call by call and as a replayed trace.

use super::{Driver, Execution, Heartbeat, Reply, Result, Traced};
use crate::backend::{BackendError, TimingPlan};

/// Leaves the last replay's results in `execution`, unless the trace failed. Anywhere but on silicon
/// a clock says nothing about the card, so the trace is replayed once and no sample is taken.
pub(super) fn measure<D: Driver>(
    execution: &mut Execution<D>,
    plan: TimingPlan,
    on_silicon: bool,
    heartbeat: &mut Heartbeat,
) -> Result<Traced> {
    let plan = if on_silicon {
        // A program that is not yet compiled cannot be captured.
        TimingPlan { warmup: plan.warmup.max(1), iters: plan.iters.max(1), ..plan }
    } else {
        TimingPlan { warmup: 1, iters: 1, reps: 0 }
    };
    let (driver, timed_from) = (execution.driver, execution.program.timed_from);
    execution.run_step_by_step(0..timed_from, false, heartbeat)?;
    for _ in 0..plan.warmup {
        execution.run_step_by_step(timed_from..execution.program.steps.len(), false, heartbeat)?;
    }

    let queue_calls = || (0..plan.iters).try_for_each(|_| execution.queue_timed_part());
    let eager_us = sample(driver, plan, "timing eager calls", heartbeat, queue_calls)?;
    heartbeat.send(&Reply::TimedEagerly(eager_us))?;
    match traced(execution, plan, heartbeat) {
        Ok(us) => Ok(Traced { us, error: None }),
        Err(BackendError::Interrupted) => Err(BackendError::Interrupted),
        Err(error) => {
            let is_full =
                error.to_string().to_lowercase().replace('_', " ").contains("trace region");
            let advice = if is_full { " Raise --trace-region-size, or lower --iters." } else { "" };
            Ok(Traced { us: Vec::new(), error: Some(format!("{error}{advice}")) })
        }
    }
}

/// One trace holds all of a sample's calls, so that launching it is spread over them.
fn traced<D: Driver>(
    execution: &mut Execution<D>,
    plan: TimingPlan,
    heartbeat: &mut Heartbeat,
) -> Result<Vec<f64>> {
    let driver = execution.driver;
    heartbeat.report("capturing a trace")?;
    let trace =
        driver.capture(|| (0..plan.iters).try_for_each(|_| execution.queue_timed_part()))?;
    execution.poison_timed_results()?;
    // The first replay is slower than the rest.
    heartbeat.report("replaying a trace")?;
    driver.replay(&trace)?;
    driver.synchronize()?;
    sample(driver, plan, "replaying a trace", heartbeat, || driver.replay(&trace))
}

/// Microseconds a call for each repetition of `queue_calls`, from an idle device to an idle device.
fn sample(
    driver: &impl Driver,
    plan: TimingPlan,
    stage: &str,
    heartbeat: &mut Heartbeat,
    mut queue_calls: impl FnMut() -> Result<()>,
) -> Result<Vec<f64>> {
    let repetition = |_| {
        heartbeat.report(stage)?;
        let start = driver.now();
        queue_calls()?;
        driver.synchronize()?;
        Ok((driver.now() - start).as_nanos() as f64 / 1e3 / plan.iters as f64)
    };
    (0..plan.reps).map(repetition).collect()
}
