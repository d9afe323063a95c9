//! Timing a shape's leading cases again, in rotation, so that drift in clock or temperature falls on
//! all of them alike.

use crate::backend::{BackendError, Executor, Timed, TimingPlan};
use crate::record::{Keys, Row, Status};
use crate::workload::{Job, set_times};

/// A leader takes at most this many times as long as the fastest case.
const MARGIN: f64 = 1.10;
const MOST_LEADERS: usize = 4;

/// The time that winners are ranked by.
fn time_us<K: Keys>(row: &Row<K>) -> f64 {
    row.times.measured_us().unwrap_or(f64::INFINITY) + row.keys.conversion_us()
}

/// Lowers the row's `min_aiclk_mhz` to the lowest clock of the timings that were just made.
pub(super) fn record_clock<K>(row: &mut Row<K>, executor: &mut dyn Executor) {
    if executor.platform().is_silicon() {
        let lowest = &mut row.on_card.min_aiclk_mhz;
        let readings = executor.take_min_aiclk_mhz().into_iter().chain(lowest.flatten());
        *lowest = Some(readings.reduce(f64::min));
    }
}

/// Returns the leaders among one shape's rows. There are none if one case is clearly ahead, or if
/// they have been timed again already.
pub(super) fn leaders<K: Keys + Clone>(mut shape: Vec<&Row<K>>) -> Vec<Row<K>> {
    let is_done = shape.iter().any(|row| row.on_card.first_pass_us.is_some());
    shape.retain(|row| row.may_win() && time_us(row).is_finite());
    shape.sort_by(|a, b| time_us(a).total_cmp(&time_us(b)));
    let cutoff = shape.first().map_or(0.0, |best| time_us(best) * MARGIN);
    shape.retain(|row| time_us(row) <= cutoff);
    if is_done || shape.len() < 2 {
        return Vec::new();
    }
    shape.into_iter().take(MOST_LEADERS).cloned().collect()
}

/// Returns the leaders with new times and with their ties marked.
pub(super) fn in_rotation<J: Job>(
    mut leaders: Vec<Row<J::Keys>>,
    job: &mut J,
    executor: &mut dyn Executor,
    timing: TimingPlan,
) -> Result<Vec<Row<J::Keys>>, BackendError> {
    let mut collected = vec![Timed::default(); leaders.len()];
    for _ in 0..timing.reps {
        for (row, collected) in
            leaders.iter_mut().zip(&mut collected).filter(|(row, _)| row.status == Status::Ok)
        {
            let timed = job.graph(row.index, executor.platform()).and_then(|graph| match graph {
                Some(graph) => executor.time(&graph, TimingPlan { reps: 1, ..timing }),
                None => Ok(None),
            });
            record_clock(row, executor);
            match timed {
                Ok(Some(Timed { fault: Some(error), .. })) | Err(error) => {
                    row.record_error(error)?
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
        row.on_card.first_pass_us = row.times.measured_us();
        let lost_trace = row.times.trace_us.is_some() && collected.trace_us.is_empty();
        if !collected.eager_us.is_empty() && !lost_trace {
            set_times(&mut row.times, collected);
            job.derive_rates(row);
        }
    }
    mark_ties(&mut leaders);
    Ok(leaders)
}

/// Gives the fastest row, and each whose samples cannot be told from its own, the others' ids.
fn mark_ties<K: Keys>(leaders: &mut [Row<K>]) {
    let passing = || leaders.iter().filter(|row| row.status == Status::Ok);
    let fastest = passing().min_by(|a, b| time_us(a).total_cmp(&time_us(b)));
    let Some(best) = fastest.and_then(|row| row.times.measured_samples()) else { return };
    // Samples leave out the charge for moving the activations, so they compare only at equal charges.
    let charge = fastest.map(|row| row.keys.conversion_us());
    let tied: Vec<String> = passing()
        .filter(|row| Some(row.keys.conversion_us()) == charge)
        .filter(|row| row.times.measured_samples().is_some_and(|own| own.ties_with(best)))
        .map(|row| row.id.clone())
        .collect();
    for row in leaders.iter_mut().filter(|row| tied.contains(&row.id)) {
        row.on_card.tied_with = tied.iter().filter(|id| **id != row.id).cloned().collect();
    }
}
