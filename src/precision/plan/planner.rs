//! A plan from start to end: sensitivities, mixes, uniform rivals, and the choice among them.

use anyhow::{Context, Result};
use indexmap::IndexMap;

use super::budget::ErrorBudget;
use super::findings::{Estimate, Findings, HeldOut, PlannedSite, RankedSaving, Trial};
use super::mix::Ranking;
use super::search::{Attempt, Hopeful, Search, Tactics, Trials};
use super::sensitivity::{Sampled, Sensitivity, measure, squared_error_of};
use crate::graph::Site;
use crate::names;
use crate::precision::{Lowering, Stage, Variant};

/// The name of the planned variant.
pub const PLAN: &str = "plan";

pub struct Planner<'a> {
    pub stages: &'a [Stage],
    pub lowering: &'a Lowering,
    /// That of the planned input, and that of the held-out one.
    pub budgets: [ErrorBudget; 2],
    pub held_out_name: String,
    pub tactics: Tactics,
    pub seed: u64,
}

pub struct Planned {
    /// The plan, and then any best uniform variant. Each has its place among the planned input's runs.
    pub variants: Vec<(Variant, usize)>,
    pub findings: Findings,
}

impl Planner<'_> {
    /// The plan is tuned as far as any of its `uniform` rivals is.
    pub fn plan(
        &self,
        sampled: &Sampled,
        uniform: &[Variant],
        trials: &mut dyn Trials,
    ) -> Result<Planned> {
        let Self { budgets, tactics, .. } = self;
        let (tuned, budget) =
            (uniform.iter().map(|own| own.tuned).max().unwrap_or_default(), &budgets[0]);
        let by_kl = budget.outlook.is_some();
        let matmuls =
            &measure(self.stages, sampled, self.lowering, (uniform, tuned, by_kl), self.seed)?;
        let (ranking, attempts) = (&Ranking::new(matmuls), Vec::new());
        let mut search = Search {
            trials,
            budgets,
            tactics,
            matmuls,
            ranking,
            attempts,
            is_strict: false,
            has_favourites: true,
        };

        let is_likely = |own: &&Variant| budget.slope() * squared_error_of(own, matmuls) < 1.0;
        let likely =
            uniform.iter().filter(is_likely).filter_map(|own| Some((own, self.legal_us(own)?)));
        let fastest = likely.min_by(|a, b| a.1.total_cmp(&b.1));
        let start = fastest.map_or(Ok(None), |rival| search.mix_from_rival(rival, tuned))?;
        search.has_favourites = false;
        let (floor, mixed) = match start {
            Some([rival, mix]) if search.attempts[mix].trial.within_budget => {
                (rival, search.cheapest_mix(mix, None)?)
            }
            _ => {
                let floor = search.precise_mix(tuned)?;
                (floor, search.cheapest_mix(floor, start.map(|[_, failed]| failed))?)
            }
        };
        if search.attempts[mixed].trial.within_budget && !search.holds(mixed)? {
            search.is_strict = true;
            let floor = search.precise_mix(tuned)?;
            search.cheapest_mix(floor, Some(mixed))?;
        }

        let estimates =
            estimates(uniform, [floor, mixed].map(|run| &search.attempts[run]), budget, matmuls);
        let is_hopeful =
            |&(_, &error): &(_, &f64)| budget.least_load(error) < tactics.hopeless.powi(2);
        let contender = |(variant, &squared_error): (&Variant, _)| {
            Some(Hopeful { us: self.legal_us(variant)?, variant: variant.clone(), squared_error })
        };
        let hopeful = uniform.iter().zip(&estimates).filter(is_hopeful);
        let mut contenders: Vec<_> = hopeful.filter_map(contender).collect();
        let rival = search.choose(&mut contenders)?;
        let error = |attempt: &Attempt| budget.squared_error(&attempt.trial);
        let mixes =
            search.attempts.iter().filter(|own| own.mix.is_some() && own.trial.within_budget);
        contenders.extend(mixes.map(|own| Hopeful {
            variant: own.variant.clone(),
            us: own.us(),
            squared_error: error(own),
        }));
        let holding = search.choose(&mut contenders)?;

        let attempts = search.attempts;
        let closest = (0..attempts.len())
            .min_by(|&a, &b| error(&attempts[a]).total_cmp(&error(&attempts[b])));
        let chosen = holding.or(closest).context("nothing was tried")?;
        let (plan, mut variants) = (&attempts[chosen], Vec::new());
        variants.push((Variant { name: PLAN.into(), ..self.pinned(&plan.variant)? }, chosen));
        if let Some(rival) = rival.filter(|&own| !names::same(&attempts[own].variant.name, PLAN)) {
            variants.push((self.pinned(&attempts[rival].variant)?, rival));
        }

        let checked = |(variant, place): &(Variant, usize)| {
            Some(Trial { name: variant.name.clone(), ..attempts[*place].held_out.clone()? })
        };
        let all_checked = attempts.iter().filter_map(|own| own.held_out.clone());
        let held_out = plan.held_out.as_ref().map(|_| HeldOut {
            input: self.held_out_name.clone(),
            reference_perplexity: None,
            trials: variants.iter().filter_map(checked).collect(),
            rejected: all_checked.filter(|trial| !trial.within_budget).collect(),
        });
        let named = |(variant, &error): (&Variant, &f64)| Estimate {
            name: variant.name.clone(),
            estimated_rel_l2: (!by_kl).then_some(error.sqrt()),
            estimated_kl: by_kl.then_some(error),
        };
        let faster = contenders.first().filter(|fastest| fastest.us < plan.us());
        let findings = Findings {
            budget: budget.limits.clone(),
            met: holding.is_some(),
            chosen_trial: plan.trial.name.clone(),
            best_uniform: rival.map(|place| attempts[place].trial.name.clone()),
            passed_over: faster.map(|own| own.variant.name.clone()),
            held_out,
            ranked_by_kl: by_kl,
            uniform_estimates: uniform.iter().zip(&estimates).map(named).collect(),
            ranking: ranked(ranking, matmuls, plan),
            sensitivity: matmuls.iter().map(|matmul| planned_site(matmul, plan)).collect(),
            trials: attempts.iter().map(|own| own.trial.clone()).collect(),
            error_by_part: IndexMap::new(),
        };
        Ok(Planned { variants, findings })
    }

    pub fn pinned(&self, variant: &Variant) -> Result<Variant> {
        self.lowering.pinned(self.stages, variant)
    }

    /// The variant's predicted time, unless ttnn refuses it.
    fn legal_us(&self, variant: &Variant) -> Option<f64> {
        let Lowering { grid, card, .. } = self.lowering;
        let of_stage = |stage: &Stage| {
            let assessment = stage.graph.program.assess(*grid, card);
            let hoisted = assessment.hoisted_predicted_us.filter(|_| stage.counts_hoisted);
            let timed = assessment.predicted_us.filter(|_| assessment.refusal.is_none())?;
            Some(hoisted.unwrap_or(0.0) + timed * stage.repeats as f64)
        };
        self.lowering.lower_all(self.stages, variant).ok()?.iter().map(of_stage).sum()
    }
}

/// Each variant's squared error, from its matmuls' and from two runs: the search's first and its best.
fn estimates(
    variants: &[Variant],
    runs: [&Attempt; 2],
    budget: &ErrorBudget,
    matmuls: &[Sensitivity],
) -> Vec<f64> {
    let of_matmuls = |variant| squared_error_of(variant, matmuls);
    let [(floor_error, floor), (mixed_error, mixed)] =
        runs.map(|run| (budget.squared_error(&run.trial), of_matmuls(&run.variant)));
    // The KL divergence differs from text to text, so the mix's run scales a sample's estimates.
    // A uniform variant is too like that mix to measure from.
    let [from_error, from] = if runs[0].mix.is_some() { [floor_error, floor] } else { [0.0; 2] };
    let scale = match budget.outlook.is_some() && mixed > from {
        true => ((mixed_error - from_error) / (mixed - from)).clamp(0.25, 1.5),
        false => 1.0,
    };
    variants
        .iter()
        .map(|variant| (floor_error + scale * (of_matmuls(variant) - floor)).max(0.0))
        .collect()
}

/// A projection's stage, and its own name.
fn stage_and_projection(site: &Site) -> (String, String) {
    let (stage, projection) = site.split_last();
    (stage.trim_end_matches('.').into(), projection.into())
}

fn ranked(ranking: &Ranking, matmuls: &[Sensitivity], plan: &Attempt) -> Vec<RankedSaving> {
    let savings = ranking.savings.iter().enumerate().map(|(rank, saving)| {
        let (stage, projection) = stage_and_projection(&matmuls[saving.matmul].site);
        RankedSaving {
            stage,
            projection,
            from: saving.from.setting.label(),
            to: saving.to.setting.label(),
            saved_us: saving.saved_us(),
            added_squared_error: saving.added_squared_error(),
            squared_error_per_us: saving.squared_error_per_us(),
            taken: plan.mix.as_ref().is_some_and(|mix| mix.taken[rank]),
        }
    });
    savings.collect()
}

fn planned_site(Sensitivity { site, choices }: &Sensitivity, plan: &Attempt) -> PlannedSite {
    let ((stage, projection), planned) =
        (stage_and_projection(site), plan.variant.setting(site).label());
    PlannedSite { stage, projection, planned, settings: choices.clone() }
}
