//! A precision for every matmul of a model: the cheapest mix within a budget for the final
//! output's error.

mod budget;
mod file;
mod findings;
mod mix;
mod search;
mod sensitivity;

use anyhow::Result;
use indexmap::IndexMap;

pub use self::budget::{Budget, Outlook};
pub use self::findings::{Estimate, Findings, HeldOut, PlannedSite, RankedSaving, Trial};
use self::mix::Ranking;
use self::search::Search;
pub use self::search::Tactics;
use self::sensitivity::Sensitivity;
use super::{Chooser, Override, Variant};
use crate::graph::{Graph, Program, Stage};
use crate::names;
use crate::ops::Matrix;

/// The name of the planned variant.
const PLAN: &str = "plan";

/// A chain of stages, each a graph whose matmuls are labelled.
pub trait Plannable {
    fn stages(&self) -> Vec<Stage>;

    fn chooser(&self) -> &Chooser;

    /// A stage as `variant` runs it, without its tensors.
    fn outline(&self, stage: Stage, variant: &Variant) -> Result<Program>;

    /// A stage's columns are computed in this many equal chunks.
    fn chunks(&self, _stage: Stage) -> usize {
        1
    }

    /// One chunk of a stage with unrounded weights, on the input that the reference gives it.
    fn exact(&self, stage: Stage, chunk: usize) -> Result<Graph>;

    /// Returns what the last of those stages gives.
    fn output(&self) -> Result<Matrix>;

    /// Runs the whole chain on the emulator.
    fn run(&mut self, variant: &Variant) -> Result<Trial>;
}

pub struct Plan {
    /// The plan, and then any best uniform variant. Each has its place among the model's runs.
    pub variants: Vec<(Variant, usize)>,
    pub findings: Findings,
}

/// The plan is never slower than the best of `uniform`. Its program configs are tuned if theirs are.
pub fn search(
    model: &mut dyn Plannable,
    uniform: &[Variant],
    budget: &Budget,
    tactics: &Tactics,
    seed: u64,
) -> Result<Plan> {
    let (tuned, ranked_by_kl) =
        (uniform.iter().any(|variant| variant.tuned), budget.outlook.is_some());
    let matmuls = &sensitivity::measure(model, tuned, ranked_by_kl, seed)?;
    let ranking = &Ranking::new(matmuls);
    let mut search =
        Search { model, budget, tactics, matmuls, ranking, variants: vec![], trials: vec![] };

    let (precise, floor) = search.precise_mix(tuned)?;
    let (mix, mixed) = search.cheapest_mix(precise, floor)?;
    let [(floor_error, floor_estimate), (mixed_error, mixed_estimate)] =
        [floor, mixed].map(|run| {
            (budget.squared_error(&search.trials[run]), estimate(&search.variants[run], matmuls))
        });
    // The KL divergence differs from text to text, so the mix's run scales a sample's estimates.
    let scale = match ranked_by_kl && mixed_estimate > floor_estimate {
        true => ((mixed_error - floor_error) / (mixed_estimate - floor_estimate)).clamp(0.25, 1.5),
        false => 1.0,
    };
    let unexplained = floor_error - scale * floor_estimate;
    let estimated =
        |variant| (variant, (unexplained + scale * estimate(variant, matmuls)).max(0.0));
    let estimates = uniform.iter().map(estimated);
    let hopeful =
        estimates.clone().filter(|&(_, error)| budget.least_load(error) < tactics.hopeless.powi(2));
    let best_uniform = search.fastest_passing(hopeful)?;

    let Search { model, variants, trials, .. } = search;
    let mix_failed = !trials[mixed].within_budget;
    let error = |&run: &usize| budget.squared_error(&trials[run]);
    let closest = (0..trials.len()).min_by(|a, b| error(a).total_cmp(&error(b)));
    let chosen = best_uniform
        .filter(|&uniform| mix_failed || trials[uniform].us() < trials[mixed].us())
        .or(closest.filter(|_| mix_failed))
        .unwrap_or(mixed);

    let mut kept =
        vec![(Variant { name: PLAN.into(), ..pinned(model, &variants[chosen])? }, chosen)];
    if let Some(rival) = best_uniform.filter(|&rival| !names::same(&variants[rival].name, PLAN)) {
        kept.push((pinned(model, &variants[rival])?, rival));
    }
    let ranked = ranking.savings.iter().zip(mix.taken).map(|(saving, taken)| RankedSaving {
        stage: matmuls[saving.matmul].stage.to_string(),
        projection: matmuls[saving.matmul].projection,
        from: saving.from.setting.label(),
        to: saving.to.setting.label(),
        saved_us: saving.saved_us(),
        added_squared_error: saving.added_squared_error(),
        squared_error_per_us: saving.squared_error_per_us(),
        taken: taken && chosen == mixed,
    });
    let sites = matmuls.iter().map(|&Sensitivity { stage, projection, ref choices }| PlannedSite {
        stage: stage.to_string(),
        projection,
        planned: variants[chosen].setting(stage, projection).label(),
        settings: choices.clone(),
    });
    let named = |(variant, error): (&Variant, f64)| Estimate {
        name: variant.name.clone(),
        estimated_rel_l2: (!ranked_by_kl).then_some(error.sqrt()),
        estimated_kl: ranked_by_kl.then_some(error),
    };
    let findings = Findings {
        budget: budget.limits.clone(),
        met: trials[chosen].within_budget,
        chosen_trial: trials[chosen].name.clone(),
        best_uniform: best_uniform.map(|place| trials[place].name.clone()),
        held_out: None,
        ranked_by_kl,
        uniform_estimates: estimates.map(named).collect(),
        ranking: ranked.collect(),
        sensitivity: sites.collect(),
        trials,
    };
    Ok(Plan { variants: kept, findings })
}

/// The squared error of a variant's matmuls. What was not measured counts as nothing, so that it
/// never rules a variant out.
fn estimate(variant: &Variant, matmuls: &[Sensitivity]) -> f64 {
    let of_matmul = |matmul: &Sensitivity| {
        let label = variant.setting(matmul.stage, matmul.projection).label();
        Some(matmul.choices.iter().find(|choice| choice.setting.label() == label)?.squared_error)
    };
    matmuls.iter().filter_map(of_matmul).sum()
}

/// The variant with its tuned configs written out, so that another card description cannot change
/// its bits. Matmuls that share a site get the config of the last, which has the least room in L1.
pub fn pinned(model: &dyn Plannable, variant: &Variant) -> Result<Variant> {
    let mut configs = IndexMap::new();
    for stage in model.stages().into_iter().filter(|_| variant.tuned) {
        let program = model.outline(stage, variant)?;
        configs.extend(program.sites().map(|(_, site, case)| ((stage, site), case.config)));
    }
    let configs = configs.into_iter().map(|((stage, site), config)| (stage, site, config));
    let mut pinned = Variant { tuned: false, ..variant.clone() };
    pinned
        .override_sites(configs, |config| Override { config: Some(config), ..Override::default() });
    Ok(pinned)
}
