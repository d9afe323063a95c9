//! The search for the fastest setting that meets an accuracy budget: the timing model ranks, the
//! emulator rejects, and a card measures the few that lead.

pub mod advice;
pub mod headroom;
pub mod measurements;
pub mod model;
mod scorer;
mod screen;
mod space;
mod workload;

use std::time::Instant;

use anyhow::{Result, ensure};

pub use screen::Screened;
pub use space::{SearchSpace, searched_axes};
pub use workload::Tuning;

use crate::groups::grouped;
use crate::notes;
use crate::sweep::check_case_count;
use crate::workload::Check;
use crate::workload::Conditions;
use crate::workload::matmul::{MatmulSetting, Problem, check_operands, peak_bytes, shape_key};

/// The emulator runs about this many cases for one shape.
const CASES_PER_SHAPE: usize = 50;

/// The timing model often misses a time by this share, so nearer predictions count as a tie.
const MODEL_ERROR: f64 = 0.06;

/// Returns the most accurate of the cases whose predicted times the model cannot tell from the
/// fastest. Each case comes with its time and its error.
fn preferred<T>(cases: impl Iterator<Item = (T, f64, f64)>) -> Option<T> {
    let cases: Vec<_> = cases.collect();
    let fastest = cases.iter().map(|&(_, us, _)| us).fold(f64::INFINITY, f64::min);
    let near = cases.into_iter().filter(|&(_, us, _)| us <= fastest * (1.0 + MODEL_ERROR));
    near.min_by(|a, b| a.2.total_cmp(&b.2).then(a.1.total_cmp(&b.1))).map(|(case, ..)| case)
}

/// Screens each problem, and returns the cases that are worth running. A problem that comes from a
/// model says how often the model runs it. A card will measure `top` leaders of each.
pub fn search(
    problems: &[(Problem, Option<usize>)],
    settings: &[MatmulSetting],
    conditions: &Conditions,
    top: usize,
) -> Result<Tuning> {
    ensure!(
        conditions.check != Check::None,
        "tune needs accuracy to apply the budget; drop --check none"
    );
    let by_task = grouped(settings.iter().copied(), MatmulSetting::task);
    check_case_count(&[problems.len(), by_task.len(), CASES_PER_SHAPE])?;
    let start = settings.first().map(|setting| setting.case.a_shard);
    if settings.iter().any(|each| each.case.a_shard.is_some() && Some(each.case.a_shard) != start) {
        crate::notes::no_effect(
            "`a_shard`",
            "beyond its first value in the first `a_memory`; tune chooses the other shards",
        );
    }
    let (mut spaces, mut peaks) = (Vec::new(), Vec::new());
    for (problem, count) in problems {
        for alike in &by_task {
            let space = SearchSpace::new(&alike[0].vary(problem), alike, conditions);
            space.cases[0].check_limits()?;
            check_operands(problem, &space.cases[0], conditions)?;
            peaks.push((
                shape_key(problem),
                peak_bytes(problem, &space.cases, conditions.samples()),
            ));
            spaces.push((space, *count));
        }
    }
    conditions.check_memory(spaces.len() * CASES_PER_SHAPE, peaks)?;

    let (started, mut screened) = (Instant::now(), Vec::new());
    let mut progress = notes::Progress::new("searching", spaces.len(), "shapes");
    for (space, count) in &spaces {
        screened.push(Screened { count: *count, ..Screened::of(space, top)? });
        progress.advance();
    }
    let mut tuning = Tuning::of(screened, conditions.clone(), conditions.card.clock_mhz)?;
    tuning.search_s = started.elapsed().as_secs_f64();
    Ok(tuning)
}
