//! Screening every shape, before any case is run or timed.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::screen::Screened;
use super::space::SearchSpace;
use super::workload::Tuning;
use crate::groups::grouped;
use crate::notes;
use crate::sweep::check_case_count;
use crate::workload::graph_sweep::GraphCase;
use crate::workload::matmul::{MatmulProblem, MatmulSetting, MatmulTrial};
use crate::workload::{Check, Conditions};

/// The emulator runs about this many cases for one shape.
const CASES_PER_SHAPE: usize = 50;

/// Screens each problem, and returns the cases that are worth running. A problem that comes from a
/// model says how often the model runs it. A card will measure `top` leaders of each.
pub fn search(
    problems: &[(MatmulProblem, Option<usize>)],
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
        notes::no_effect(
            "`a_shard`",
            "beyond its first value in the first `a_memory`; tune chooses the other shards",
        );
    }
    let (mut spaces, mut peaks) = (Vec::new(), Vec::new());
    for (problem, count) in problems {
        for alike in &by_task {
            let space = SearchSpace::new(&alike[0].vary(problem), alike, conditions);
            let trial = |&case| MatmulTrial::explicit(&space.problem, case);
            let trials = Vec::from_iter(space.cases.iter().map(trial));
            trials[0].check_operands(conditions)?;
            peaks.push((
                problem.key(),
                MatmulTrial::peak_bytes(&Vec::from_iter(&trials), conditions)?,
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
    let mut tuning = Tuning::of(screened, conditions.clone())?;
    tuning.search_s = started.elapsed().as_secs_f64();
    Ok(tuning)
}
