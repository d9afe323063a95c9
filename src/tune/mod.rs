//! The search for the fastest setting that meets an accuracy budget: the timing model ranks, the
//! emulator rejects, and a card measures the few that lead.

pub mod measurements;
pub mod model;
mod scorer;
mod screen;
mod space;
mod workload;

use std::time::Instant;

use anyhow::{Result, ensure};

pub use screen::Screened;
pub(crate) use space::{SearchSpace, searched_axes};
pub use workload::Tuning;

#[allow(deprecated)]
pub use crate::compat::jobs::{Space, screen};
use crate::console;
use crate::groups::grouped;
use crate::sweep::check_case_count;
use crate::workload::Conditions;
use crate::workload::matmul::{Check, MatmulSetting, Problem, check_size, peak_bytes, shape_key};

/// The emulator runs about this many cases for one shape.
const CASES_PER_SHAPE: usize = 50;

/// Screens each problem, and returns the cases that are worth running. A problem that comes from a
/// model says how often the model runs it. A card will measure `top` leaders of each.
pub(crate) fn search(
    problems: &[(Problem, Option<usize>)],
    settings: &[MatmulSetting],
    conditions: &Conditions,
    top: usize,
) -> Result<Tuning> {
    ensure!(
        conditions.check != Check::None,
        "tune needs accuracy to apply the budget; drop --check none"
    );
    let by_values = grouped(settings.iter().copied(), |setting| setting.distribution);
    check_case_count(&[problems.len(), by_values.len(), CASES_PER_SHAPE])?;
    let (mut spaces, mut peaks) = (Vec::new(), Vec::new());
    for (problem, count) in problems {
        for alike in &by_values {
            let space = SearchSpace::new(&alike[0].vary(problem), alike, conditions);
            space.cases[0].check_limits()?;
            check_size(problem.dims, 1, conditions.samples() && problem.inputs.can_be_sampled())?;
            peaks.push((
                shape_key(problem),
                peak_bytes(problem, &space.cases, conditions.samples()),
            ));
            spaces.push((space, *count));
        }
    }
    conditions.check_memory(spaces.len() * CASES_PER_SHAPE, peaks)?;

    let (started, mut screened) = (Instant::now(), Vec::new());
    for (index, (space, count)) in spaces.iter().enumerate() {
        let shape = shape_key(&space.problem).replace(char::is_control, " ");
        let runs = count.map(|runs| format!(" (count {runs})")).unwrap_or_default();
        console::note(format_args!("searching {}/{}: {shape}{runs}", index + 1, spaces.len()));
        screened.push(Screened { count: *count, ..Screened::of(space, top)? });
    }
    let mut tuning = Tuning::of(screened, conditions.clone(), conditions.card.clock_mhz)?;
    tuning.search_s = started.elapsed().as_secs_f64();
    Ok(tuning)
}
