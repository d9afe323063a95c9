//! What is searched, and the contenders that the timing model draws from it.

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;

use crate::groups::grouped;
use crate::hardware::{
    Card, ComputeConfig, DType, Fidelity, Matmul, MatmulConfig, MatmulFamily, Placements,
};
use crate::ops::matmul::{self, Blocking, Placed, a_spec};
use crate::record::Role;
use crate::sweep::axes::axis_of;
use crate::sweep::file::distinct;
use crate::workload::Conditions;
use crate::workload::matmul::{
    ConfigSource, MatmulAxes, MatmulProblem, MatmulSetting, MatmulTrial,
};

/// A family that takes more than this many times as long as the fastest is not tried again.
const PROBE_MARGIN: f64 = 1.25;

/// `tune` searches these values, unless a flag narrows them.
pub fn searched_axes() -> MatmulAxes {
    MatmulAxes {
        w_dtype: axis_of(DType::OPERANDS.to_vec()),
        family: axis_of(MatmulFamily::ALL.to_vec()),
        fidelity: axis_of(Fidelity::ALL.to_vec()),
        fp32_acc: axis_of([false, true]),
        packer_l1_acc: axis_of([false, true]),
        ..MatmulAxes::default()
    }
}

/// A contender is a legal case that might win.
#[derive(Clone)]
pub(super) struct Contender {
    pub trial: MatmulTrial,
    pub role: Role,
    /// This time includes the conversion.
    pub predicted_us: f64,
    /// Moving the activations takes this long, if the case needs them elsewhere.
    pub conversion_us: Option<f64>,
}

impl Contender {
    /// Returns `None` if the case is illegal or a hazard. The activations come from where `start` has them.
    pub fn of(trial: MatmulTrial, role: Role, start: &Matmul, card: &Card) -> Option<Self> {
        let case = &trial.case;
        let assessment = matmul::assess(case, card);
        let own_us = assessment
            .predicted_us
            .filter(|_| assessment.error.is_none() && assessment.warning.is_none())?;
        let is_moved = (case.memory.a, case.a_shard) != (start.memory.a, start.a_shard);
        let conversion_us = is_moved.then(|| {
            let from = a_spec(&Matmul { a_dtype: case.a_dtype, ..*start });
            matmul::conversion_us(&from, a_spec(case).memory, case.device_grid, card)
        });
        let role = if case.config.family() == MatmulFamily::Auto { Role::Auto } else { role };
        let predicted_us = own_us + conversion_us.unwrap_or(0.0);
        Some(Self { trial, role, predicted_us, conversion_us })
    }
}

pub struct SearchSpace<'a> {
    pub(super) problem: Arc<MatmulProblem>,
    /// These are the problem's matmuls at each precision, with ttnn's own config and the first
    /// placements. The activations start where these have them.
    pub(super) cases: Vec<Matmul>,
    placements: Vec<Placements>,
    pub(super) families: Vec<MatmulFamily>,
    /// These are the forms of `auto`, with or without a `core_grid`.
    autos: Vec<MatmulConfig>,
    pub(super) conditions: &'a Conditions,
}

impl<'a> SearchSpace<'a> {
    pub fn new(
        problem: &Arc<MatmulProblem>,
        settings: &[MatmulSetting],
        conditions: &'a Conditions,
    ) -> Self {
        let banked = settings.iter().find_map(|each| each.case_of(problem, conditions).dram_banks);
        let unplaced = |each: &MatmulSetting| {
            let Matmul { memory, a_shard, .. } = settings[0].case;
            Matmul { memory, a_shard, dram_banks: banked, ..each.case_of(problem, conditions) }
        };
        let all = distinct(settings.iter().map(unplaced));
        let useful = all.iter().copied().filter(|case| !has_cheaper_twin(case, &all));
        let mut by_dtypes = grouped(useful, |case| (case.a_dtype, case.w_dtype));
        // Between equal times the earlier case wins, so the cheaper fidelity comes first.
        let cost = |Matmul { compute, .. }: &Matmul| {
            (compute.fidelity, compute.fp32_acc, !compute.packer_l1_acc)
        };
        by_dtypes.iter_mut().for_each(|cases| cases.sort_by_key(cost));
        let sources = distinct(settings.iter().map(|setting| setting.configs));
        let on_grid = |source: &ConfigSource| match *source {
            ConfigSource::Explicit(config @ MatmulConfig::AutoOnGrid(_)) => Some(config),
            _ => None,
        };
        let autos: Vec<_> = sources.iter().filter_map(on_grid).collect();
        Self {
            problem: Arc::clone(problem),
            cases: by_dtypes.concat(),
            placements: distinct(settings.iter().map(|setting| setting.case.memory)),
            families: distinct(sources.into_iter().map(ConfigSource::family)),
            autos: if autos.is_empty() { vec![MatmulConfig::Auto] } else { autos },
            conditions,
        }
    }

    /// Returns each family's fastest placements and config at each precision.
    pub(super) fn fastest(&self) -> Vec<Contender> {
        let probed = (self.placements.len() > 1).then(|| self.probe_placements());
        self.search(&self.cases, |family, case| {
            if family == MatmulFamily::Auto {
                return self.auto_cases(case).collect();
            }
            let is_promising = |&memory: &Placements| {
                probed.as_ref().is_none_or(|found| found.contains(&(dtypes(case), family, memory)))
            };
            let allowed: Vec<_> = self.placements.iter().copied().filter(is_promising).collect();
            let found = matmul::fastest_placed(&[family], case, &allowed, &self.conditions.card);
            Vec::from_iter(found.map(|found| found.case))
        })
    }

    /// Searching every placement at every compute config would take too long. This searches them at
    /// the cheapest and the dearest, and returns the families and placements that lead at either.
    fn probe_placements(&self) -> HashSet<([DType; 3], MatmulFamily, Placements)> {
        let cost = |Matmul { compute, .. }: &Matmul| {
            (compute.fidelity, compute.fp32_acc, compute.packer_l1_acc)
        };
        let ends = |cases: Vec<Matmul>| [Some(cases[0]), cases.into_iter().max_by_key(cost)];
        let by_dtypes = grouped(self.cases.iter().copied(), dtypes);
        let probes = distinct(by_dtypes.into_iter().flat_map(ends).flatten());
        let leaders = |case: &Matmul| {
            let card = &self.conditions.card;
            let search = |&family| matmul::fastest_placed(&[family], case, &self.placements, card);
            let found: Vec<Placed> = self.families.par_iter().filter_map(search).collect();
            let fastest = found.iter().map(|each| each.us).fold(f64::INFINITY, f64::min);
            let near = found.into_iter().filter(move |each| each.us <= PROBE_MARGIN * fastest);
            near.map(|Placed { case, .. }| (dtypes(&case), case.config.family(), case.memory))
        };
        probes.par_iter().flat_map_iter(leaders).collect()
    }

    /// Returns each family's fastest config for every K block, for some cases as they are placed.
    pub(super) fn at_each_depth(&self, cases: &[Matmul]) -> Vec<Contender> {
        self.search(cases, |family, case| {
            let configs = matmul::fastest_at_each_depth(&[family], case, &self.conditions.card);
            configs.into_iter().map(|config| Matmul { config, ..*case }).collect()
        })
    }

    /// Returns ttnn's own choices at each precision, whether or not `auto` is searched.
    pub(super) fn autos(&self) -> Vec<Contender> {
        self.explicit(self.cases.iter().flat_map(|case| self.auto_cases(case)))
    }

    /// Returns the configs that the default sweep would try at each precision. They are for
    /// interleaved tensors.
    pub(super) fn originals(&self) -> Vec<Contender> {
        let is_interleaved = |case: &Matmul| !case.memory.any_sharded();
        let cases = self.cases.iter().flat_map(|case| self.placed(case)).filter(is_interleaved);
        let trials = cases.flat_map(|case| {
            let families = [MatmulFamily::Mcast2d, MatmulFamily::Minimal];
            let found =
                families.into_iter().flat_map(move |family| matmul::candidates(family, &case));
            found.map(move |candidate| MatmulTrial::of_candidate(&self.problem, case, candidate))
        });
        self.ranked(trials, Role::Original)
    }

    fn auto_cases(&self, case: &Matmul) -> impl Iterator<Item = Matmul> {
        let with_configs = |case| self.autos.iter().map(move |&config| Matmul { config, ..case });
        self.placed(case).flat_map(with_configs)
    }

    /// Returns the case in each of the placements. Activations that move out of L1 leave their
    /// first copy there.
    fn placed(&self, case: &Matmul) -> impl Iterator<Item = Matmul> {
        let l1_taken = case.l1_taken + a_spec(case).l1_bytes(case.device_grid);
        self.placements.iter().map(move |&memory| match memory.a == case.memory.a {
            true => Matmul { memory, ..*case },
            false => Matmul { memory, a_shard: None, l1_taken, ..*case },
        })
    }

    fn search(
        &self,
        cases: &[Matmul],
        find: impl Fn(MatmulFamily, &Matmul) -> Vec<Matmul> + Sync,
    ) -> Vec<Contender> {
        let in_families =
            |case| self.families.iter().flat_map(|&family| find(family, case)).collect();
        let found: Vec<Vec<Matmul>> = cases.par_iter().map(in_families).collect();
        self.explicit(found.into_iter().flatten())
    }

    fn explicit(&self, cases: impl Iterator<Item = Matmul>) -> Vec<Contender> {
        self.ranked(cases.map(|case| MatmulTrial::explicit(&self.problem, case)), Role::Search)
    }

    fn ranked(&self, trials: impl Iterator<Item = MatmulTrial>, role: Role) -> Vec<Contender> {
        let (start, card) = (&self.cases[0], &self.conditions.card);
        fastest_first(trials.filter_map(|trial| Contender::of(trial, role, start, card)).collect())
    }
}

fn dtypes(case: &Matmul) -> [DType; 3] {
    [case.a_dtype, case.w_dtype, case.out_dtype]
}

/// Returns the case without its placements, which change its time and hardly ever its bits.
pub(super) fn unplaced(case: &Matmul) -> Matmul {
    Matmul { memory: Placements::default(), a_shard: None, l1_taken: 0, ..*case }
}

/// HiFi2 and HiFi4 add the weights' low mantissa bits, of which bfp4 has none.
fn has_cheaper_twin(case: &Matmul, cases: &[Matmul]) -> bool {
    let fidelity = match (case.w_dtype, case.compute.fidelity) {
        (DType::Bfp4, Fidelity::HiFi2) => Fidelity::LoFi,
        (DType::Bfp4, Fidelity::HiFi4) => Fidelity::HiFi3,
        _ => return false,
    };
    cases.contains(&Matmul { compute: ComputeConfig { fidelity, ..case.compute }, ..*case })
}

/// Sorts the contenders, and drops each that differs from a faster one only in its placements, or
/// in a flag that ttnn ignores there.
pub(super) fn fastest_first(mut contenders: Vec<Contender>) -> Vec<Contender> {
    contenders.sort_by(|a, b| a.predicted_us.total_cmp(&b.predicted_us));
    let mut seen = HashSet::new();
    contenders.retain(|contender| {
        let mut case = contender.trial.case;
        case.compute.packer_l1_acc = Blocking::of(&case).packer_accumulates(&case);
        seen.insert(unplaced(&case))
    });
    contenders
}
