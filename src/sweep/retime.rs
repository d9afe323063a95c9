//! Timing a shape's leading cases again, in rotation, so that drift in clock or temperature falls on
//! all of them alike.

use crate::backend::{BackendError, Executor, Timed, TimingPlan};
use crate::report::{Row, Status};
use crate::workload::Job;
use crate::workload::measure::set_times;

/// A leader is at most this much slower than the fastest.
const MARGIN: f64 = 1.10;
const MOST_LEADERS: usize = 4;

/// Where a row keeps the time from before the rotation.
const FIRST_PASS: &str = "first_pass_us";

/// Lowers the row's `min_aiclk_mhz` to the lowest clock of the timings that were just made.
pub(super) fn record_clock(row: &mut Row, backend: &mut dyn Executor) {
    const KEY: &str = "min_aiclk_mhz";
    if backend.platform().is_silicon() {
        let readings = backend.take_min_aiclk_mhz().into_iter().chain(row.number(KEY));
        row.set(KEY, readings.reduce(f64::min));
    }
}

fn time_us(row: &Row) -> f64 {
    row.times.measured_us().unwrap_or(f64::INFINITY)
}

/// The leaders among one shape's rows, with new times and their ties marked.
/// Empty if one case is clearly ahead, or if this was done already.
pub(super) fn leaders_retimed(
    shape: &[&Row],
    workload: &mut dyn Job,
    backend: &mut dyn Executor,
    timing: TimingPlan,
) -> Result<Vec<Row>, BackendError> {
    let is_contender =
        |row: &&Row| row.status == Status::Ok && !row.is_baseline() && time_us(row).is_finite();
    let mut contenders: Vec<&Row> = shape.iter().copied().filter(is_contender).collect();
    contenders.sort_by(|a, b| time_us(a).total_cmp(&time_us(b)));
    let cutoff = contenders.first().map_or(0.0, |&best| time_us(best) * MARGIN);
    contenders.retain(|row| time_us(row) <= cutoff);
    if contenders.len() < 2 || shape.iter().any(|row| row.detail.contains_key(FIRST_PASS)) {
        return Ok(Vec::new());
    }
    let mut leaders: Vec<Row> = contenders.into_iter().take(MOST_LEADERS).cloned().collect();

    let mut collected = vec![Timed::default(); leaders.len()];
    for _ in 0..timing.reps {
        for (row, collected) in
            leaders.iter_mut().zip(&mut collected).filter(|(row, _)| row.status == Status::Ok)
        {
            let timed =
                workload.graph(row.index, backend.platform()).and_then(|graph| match graph {
                    Some(graph) => backend.time(&graph, TimingPlan { reps: 1, ..timing }),
                    None => Ok(None),
                });
            record_clock(row, backend);
            match timed {
                Ok(Some(Timed { fault: Some(error), .. })) | Err(error) => {
                    super::runner::blame(row, error)?
                }
                Ok(Some(timed)) => {
                    collected.trace_us.extend(timed.trace_us);
                    collected.eager_us.extend(timed.eager_us);
                }
                Ok(None) => {}
            }
        }
    }
    for (row, collected) in leaders.iter_mut().zip(collected) {
        row.set(FIRST_PASS, row.times.measured_us());
        let lost_trace = row.times.trace_us.is_some() && collected.trace_us.is_empty();
        if !collected.eager_us.is_empty() && !lost_trace {
            set_times(&mut row.times, collected);
            workload.derive(row);
        }
    }
    mark_ties(&mut leaders);
    Ok(leaders)
}

/// Gives the fastest row, and each that its samples cannot be told from, the others' ids.
fn mark_ties(leaders: &mut [Row]) {
    let standing = || leaders.iter().filter(|row| row.status == Status::Ok);
    let Some(best) = standing()
        .min_by(|a, b| time_us(a).total_cmp(&time_us(b)))
        .and_then(|row| row.times.measured_samples())
    else {
        return;
    };
    let tied: Vec<String> = standing()
        .filter(|row| row.times.measured_samples().is_some_and(|own| own.ties_with(best)))
        .map(|row| row.id.clone())
        .collect();
    for row in leaders.iter_mut().filter(|row| tied.len() > 1 && tied.contains(&row.id)) {
        let others: Vec<&String> = tied.iter().filter(|id| **id != row.id).collect();
        row.set("tied_with", others);
    }
}
