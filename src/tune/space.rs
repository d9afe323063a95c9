//! What is searched, and the contenders that the timing model draws from it.

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Contender, Role};
use crate::hardware::{
    Card, ComputeConfig, DType, Family, Fidelity, Grid, MatmulCase, ProgramConfig,
};
use crate::program::{self, Blocking};
use crate::workload::matmul::{Problem, Trial};

pub struct Space {
    pub a_dtypes: Vec<DType>,
    pub w_dtypes: Vec<DType>,
    pub computes: Vec<ComputeConfig>,
    pub families: Vec<Family>,
    pub grid: Grid,
    pub card: Card,
}

impl Space {
    /// The problem at each setting. Between equal times the earlier wins, so the cheaper fidelity
    /// comes first.
    pub(super) fn settings(&self, problem: &Problem) -> Vec<MatmulCase> {
        let mut computes = self.computes.clone();
        computes
            .sort_by_key(|compute| (compute.fidelity, compute.fp32_acc, !compute.packer_l1_acc));
        let mut settings = Vec::new();
        for &a_dtype in &self.a_dtypes {
            for &w_dtype in &self.w_dtypes {
                let useful = computes.iter().filter(|&&compute| !self.is_wasted(w_dtype, compute));
                settings.extend(useful.map(|&compute| MatmulCase {
                    a_dtype,
                    bias: problem.bias,
                    device_grid: self.grid,
                    ..MatmulCase::new(problem.dims, w_dtype, compute)
                }));
            }
        }
        settings
    }

    /// HiFi2 and HiFi4 add the weights' low mantissa bits, of which bfp4 has none.
    fn is_wasted(&self, w_dtype: DType, compute: ComputeConfig) -> bool {
        let fidelity = match (w_dtype, compute.fidelity) {
            (DType::Bfp4, Fidelity::HiFi2) => Fidelity::LoFi,
            (DType::Bfp4, Fidelity::HiFi4) => Fidelity::HiFi3,
            _ => return false,
        };
        self.computes.contains(&ComputeConfig { fidelity, ..compute })
    }

    /// Each family's fastest config at each setting.
    pub(super) fn fastest(
        &self,
        problem: &Arc<Problem>,
        settings: &[MatmulCase],
    ) -> Vec<Contender> {
        self.search(problem, settings, |family, case| match family {
            Family::Auto => vec![ProgramConfig::Auto],
            _ => Vec::from_iter(program::fastest_in(&[family], case, &self.card)),
        })
    }

    /// The same for every K block.
    pub(super) fn at_each_depth(
        &self,
        problem: &Arc<Problem>,
        settings: &[MatmulCase],
    ) -> Vec<Contender> {
        self.search(problem, settings, |family, case| {
            program::fastest_at_each_depth(&[family], case, &self.card)
        })
    }

    fn search(
        &self,
        problem: &Arc<Problem>,
        settings: &[MatmulCase],
        configs: impl Fn(Family, &MatmulCase) -> Vec<ProgramConfig> + Sync,
    ) -> Vec<Contender> {
        let cases: Vec<MatmulCase> = settings
            .par_iter()
            .flat_map_iter(|&case| {
                let found = self.families.iter().flat_map(|&family| configs(family, &case));
                found.map(|config| MatmulCase { config, ..case }).collect::<Vec<_>>()
            })
            .collect();
        self.ranked(cases.into_iter().map(|case| Trial::explicit(problem, case)), Role::Search)
    }

    /// What `prefill-matmul` would try of some families, at each setting.
    pub(super) fn usual(
        &self,
        problem: &Arc<Problem>,
        settings: &[MatmulCase],
        families: &[Family],
    ) -> Vec<Contender> {
        let trials = settings.iter().flat_map(|&case| {
            let candidates =
                families.iter().flat_map(move |&family| program::candidates(family, &case));
            candidates.map(move |candidate| Trial::of_candidate(problem, case, candidate))
        });
        self.ranked(trials, Role::Original)
    }

    /// The legal ones, fastest first.
    fn ranked(&self, trials: impl Iterator<Item = Trial>, role: Role) -> Vec<Contender> {
        let timed = trials.filter_map(|trial| {
            let assessment = program::assess(&trial.case, &self.card);
            let predicted_us = assessment.predicted_us.filter(|_| assessment.error.is_none())?;
            let role = if trial.case.config == ProgramConfig::Auto { Role::Auto } else { role };
            Some(Contender { trial, role, predicted_us })
        });
        fastest_first(timed.collect())
    }
}

/// Also drops each case that differs from an earlier one only in a flag that ttnn ignores there.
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
