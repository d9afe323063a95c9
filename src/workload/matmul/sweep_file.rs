//! The sweep file of `prefill-matmul` and `tune`, and its expansion to cases.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{ConfigSource, Group, MatmulAxes, MatmulSetting, MatmulTrial, Problem};
use crate::groups::grouped;
use crate::hardware::{Matmul, MatmulFamily};
use crate::ops::matmul::{candidates, why_no_candidates};
use crate::sweep::check_case_count;
use crate::sweep::file::{self, RunTable, Version, distinct};
use crate::sweep::gate::StatedGate;
use crate::workload::Conditions;

pub const BUILT_IN: &str = include_str!("../../../sweeps/prefill-matmul.toml");

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MatmulSweepFile {
    #[serde(rename = "version")]
    _version: Version,
    pub run: RunTable,
    pub gate: StatedGate,
    pub axes: MatmulAxes,
    pub settings: Vec<MatmulAxes>,
    pub groups: Vec<Group>,
}

impl MatmulSweepFile {
    /// Reads the user's file, or else the default sweep. A file with no groups takes the default ones.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut sweep: Self = file::load(path, BUILT_IN)?;
        if sweep.groups.is_empty() {
            sweep.groups = Self::load(None)?.groups;
        }
        Ok(sweep)
    }
}

/// Tries every setting on every problem: by dtypes, then problem, then config, then the rest.
pub fn trials(
    problems: &[Problem],
    settings: &[MatmulSetting],
    conditions: &Conditions,
) -> Result<Vec<MatmulTrial>> {
    check_case_count(&[problems.len(), settings.len()])?;
    let operands = |each: &&MatmulSetting| (each.case.w_dtype, each.case.a_dtype, each.task());
    let (mut varied, mut trials, mut gaps) = (HashMap::new(), Vec::new(), Vec::new());
    for alike in grouped(settings, operands) {
        for (index, problem) in problems.iter().enumerate() {
            let key = (index, alike[0].task());
            let problem = varied.entry(key).or_insert_with(|| alike[0].vary(problem));
            let found = alike.iter().map(|setting| trials_of(problem, setting, conditions));
            let unordered = found.filter_map(|found| found.map_err(|why| gaps.push(why)).ok());
            let by_config = grouped(unordered.flatten(), |trial| trial.variant.clone());
            trials.extend(by_config.into_iter().flatten());
            check_case_count(&[trials.len()])?;
        }
    }
    let describe = |gaps: &Vec<Gap>| match &gaps[..] {
        [(family, only)] => format!("{family} {only}"),
        all => format!("{} at {} settings, such as {}", all[0].0, all.len(), all[0].1),
    };
    let gaps: Vec<_> = grouped(distinct(gaps), |gap| gap.0).iter().map(describe).collect();
    ensure!(
        gaps.is_empty() || !trials.is_empty(),
        "there is no config for {}",
        gaps.join(", or for ")
    );
    gaps.iter().for_each(|gap| log::info!("note: left out {gap}"));
    Ok(trials)
}

/// A gap is a family that has no config for some placements, with those and the reason.
type Gap = (MatmulFamily, String);

fn trials_of(
    problem: &Arc<Problem>,
    setting: &MatmulSetting,
    conditions: &Conditions,
) -> Result<Vec<MatmulTrial>, Gap> {
    let case = setting.case_of(problem, conditions);
    let family = match setting.configs {
        ConfigSource::Candidates(family) => family,
        ConfigSource::Explicit(config) => {
            return Ok(vec![MatmulTrial::explicit(problem, Matmul { config, ..case })]);
        }
    };
    let found = candidates(family, &case);
    if found.is_empty() {
        let [a, w, out] = case.memory.all();
        let why = why_no_candidates(family, &case);
        return Err((family, format!("with a in {a}, w in {w} and out in {out}, because {why}")));
    }
    Ok(found.into_iter().map(|each| MatmulTrial::of_candidate(problem, case, each)).collect())
}
