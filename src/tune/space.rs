//! What is searched, and the contenders that the timing model draws from it.

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;

use crate::groups::grouped;
use crate::hardware::{
    Card, ComputeConfig, DType, Fidelity, Format, Matmul, MatmulConfig, MatmulFamily,
};
use crate::ops::matmul::{self, Blocking};
use crate::record::Role;
use crate::sweep::axes::axis_of;
use crate::sweep::file::distinct;
use crate::workload::Conditions;
use crate::workload::matmul::{ConfigSource, MatmulAxes, MatmulSetting, MatmulTrial, Problem};

/// `tune` searches these values, unless a flag narrows them.
pub(crate) fn searched_axes() -> MatmulAxes {
    MatmulAxes {
        w_dtype: axis_of(DType::ALL.to_vec()),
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
    pub predicted_us: f64,
}

impl Contender {
    /// Returns `None` if the case is illegal. ttnn's own config always has the role `auto`.
    pub fn of(trial: MatmulTrial, role: Role, card: &Card) -> Option<Self> {
        let assessment = matmul::assess(&trial.case, card);
        let predicted_us = assessment.predicted_us.filter(|_| assessment.error.is_none())?;
        let role = if trial.case.config == MatmulConfig::Auto { Role::Auto } else { role };
        Some(Self { trial, role, predicted_us })
    }
}

pub(crate) struct SearchSpace<'a> {
    pub(super) problem: Arc<Problem>,
    /// These are the problem's matmuls at each setting, with ttnn's own config.
    pub(super) cases: Vec<Matmul>,
    pub(super) families: Vec<MatmulFamily>,
    pub(super) conditions: &'a Conditions,
}

impl<'a> SearchSpace<'a> {
    pub fn new(
        problem: &Arc<Problem>,
        settings: &[MatmulSetting],
        conditions: &'a Conditions,
    ) -> Self {
        let all = distinct(settings.iter().map(|each| each.case_of(problem, conditions.grid)));
        let useful = all.iter().copied().filter(|case| !has_cheaper_twin(case, &all));
        let mut by_dtypes = grouped(useful, |case| (case.a_dtype, case.w_dtype));
        // Between equal times the earlier case wins, so the cheaper fidelity comes first.
        let cost = |Matmul { compute, .. }: &Matmul| {
            (compute.fidelity, compute.fp32_acc, !compute.packer_l1_acc)
        };
        by_dtypes.iter_mut().for_each(|cases| cases.sort_by_key(cost));
        let families = distinct(settings.iter().map(|setting| match setting.configs {
            ConfigSource::Candidates(family) => family,
            ConfigSource::Explicit(config) => config.family(),
        }));
        Self { problem: Arc::clone(problem), cases: by_dtypes.concat(), families, conditions }
    }

    /// Returns each family's fastest config at each setting.
    pub(super) fn fastest(&self) -> Vec<Contender> {
        self.search(&self.cases, |family, case| match family {
            MatmulFamily::Auto => vec![MatmulConfig::Auto],
            _ => Vec::from_iter(matmul::fastest_in(&[family], case, &self.conditions.card)),
        })
    }

    /// Returns each family's fastest config for every K block, at some of the settings.
    pub(super) fn at_each_depth(&self, cases: &[Matmul]) -> Vec<Contender> {
        self.search(cases, |family, case| {
            matmul::fastest_at_each_depth(&[family], case, &self.conditions.card)
        })
    }

    fn search(
        &self,
        cases: &[Matmul],
        configs: impl Fn(MatmulFamily, &Matmul) -> Vec<MatmulConfig> + Sync,
    ) -> Vec<Contender> {
        let families = &self.families;
        let with_configs = |&case: &Matmul| {
            let found = families.iter().flat_map(|&family| configs(family, &case));
            found.map(|config| Matmul { config, ..case }).collect::<Vec<_>>()
        };
        let cases: Vec<Matmul> = cases.par_iter().flat_map_iter(with_configs).collect();
        let trials = cases.into_iter().map(|case| MatmulTrial::explicit(&self.problem, case));
        self.ranked(trials, Role::Search)
    }

    /// Returns what `prefill-matmul` would try of some families, at each setting.
    pub(super) fn candidates(&self, families: &[MatmulFamily]) -> Vec<Contender> {
        let trials = self.cases.iter().flat_map(|&case| {
            let found = families.iter().flat_map(move |&family| matmul::candidates(family, &case));
            found.map(move |candidate| MatmulTrial::of_candidate(&self.problem, case, candidate))
        });
        self.ranked(trials, Role::Original)
    }

    fn ranked(&self, trials: impl Iterator<Item = MatmulTrial>, role: Role) -> Vec<Contender> {
        let card = &self.conditions.card;
        fastest_first(trials.filter_map(|trial| Contender::of(trial, role, card)).collect())
    }
}

/// HiFi2 and HiFi4 add the weights' low mantissa bits, of which bfp4 has none.
fn has_cheaper_twin(case: &Matmul, cases: &[Matmul]) -> bool {
    let fidelity = match (case.w_dtype, case.compute.fidelity) {
        (Format::Bfp4, Fidelity::HiFi2) => Fidelity::LoFi,
        (Format::Bfp4, Fidelity::HiFi4) => Fidelity::HiFi3,
        _ => return false,
    };
    cases.contains(&Matmul { compute: ComputeConfig { fidelity, ..case.compute }, ..*case })
}

/// Sorts the contenders, and drops each that differs from an earlier one only in a flag that ttnn
/// ignores there.
pub(super) fn fastest_first(mut contenders: Vec<Contender>) -> Vec<Contender> {
    let mut seen = HashSet::new();
    contenders.retain(|contender| {
        let mut case = contender.trial.case;
        case.compute.packer_l1_acc = Blocking::of(&case).packer_accumulates(&case);
        seen.insert(case)
    });
    contenders.sort_by(|a, b| a.predicted_us.total_cmp(&b.predicted_us));
    contenders
}
