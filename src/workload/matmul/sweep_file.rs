//! The sweep file of `prefill-matmul` and `tune`, and its expansion to cases.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::{Distribution, Group, Inputs, MatmulTrial, Problem};
use crate::groups::grouped;
use crate::hardware::{
    ComputeConfig, DType, Fidelity, Grid, Matmul, MatmulConfig, MatmulFamily, Preset,
};
use crate::ops::matmul::candidates;
use crate::sweep::axes::{AxisTable, axis_of, axis_table};
use crate::sweep::check_case_count;
use crate::sweep::file::{self, RunTable, Version};
use crate::sweep::gate::StatedGate;

pub(crate) const BUILT_IN: &str = include_str!("../../../sweeps/prefill-matmul.toml");

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MatmulSweepFile {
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

axis_table! {
    struct MatmulAxes {
        w_dtype: DType = DType::Bf16;
        a_dtype: DType = DType::Bf16;
        distribution: Distribution = Distribution::Normal;
        family: MatmulFamily, hides config;
        config: ConfigSource = ConfigSource::Candidates(MatmulFamily::Auto), hides family;
        preset: Preset = Preset::SdpaHifi2, hides fidelity fp32_acc packer_l1_acc;
        fidelity: Fidelity = preset.compute().fidelity;
        fp32_acc: bool = preset.compute().fp32_acc;
        packer_l1_acc: bool = preset.compute().packer_l1_acc;
    } => MatmulSetting {
        let compute = ComputeConfig { fidelity, fp32_acc, packer_l1_acc };
        let case = Matmul { a_dtype: a_dtype.into(), ..Matmul::new([1; 3], w_dtype, compute) };
        MatmulSetting { case, distribution, configs: config }
    }
}

impl MatmulAxes {
    /// Returns the settings of these flags over each tuple over the `crossed` axes.
    pub fn settings(&self, tuples: &[Self], crossed: &Self) -> Result<Vec<MatmulSetting>> {
        // The families and the explicit configs together are one axis.
        let join = |axes: Self| {
            let families = axes.family.iter().flat_map(|axis| &axis.0).copied();
            let explicit = axes.config.iter().flat_map(|axis| &axis.0).copied();
            let config = axis_of(families.map(ConfigSource::Candidates).chain(explicit));
            Self { family: None, config, ..axes }
        };
        Self::cross_all(self.layered(tuples, crossed).into_iter().map(join))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "MatmulConfig")]
pub(crate) enum ConfigSource {
    Candidates(MatmulFamily),
    Explicit(MatmulConfig),
}

impl From<MatmulConfig> for ConfigSource {
    fn from(config: MatmulConfig) -> Self {
        match config {
            MatmulConfig::Auto => Self::Candidates(MatmulFamily::Auto),
            config => Self::Explicit(config),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MatmulSetting {
    /// This matmul has no shape, grid or config yet.
    pub case: Matmul,
    pub distribution: Distribution,
    pub configs: ConfigSource,
}

impl MatmulSetting {
    /// Returns the problem's matmul at this setting, with ttnn's own config.
    pub fn case_of(&self, problem: &Problem, device_grid: Grid) -> Matmul {
        let [m, k, n] = problem.dims;
        Matmul { m, k, n, bias: problem.bias, device_grid, ..self.case }
    }

    /// Returns the problem with this setting's made-up values.
    pub fn vary(&self, problem: &Problem) -> Arc<Problem> {
        let inputs = Inputs { distribution: self.distribution, ..problem.inputs.clone() };
        Arc::new(Problem { inputs, ..problem.clone() })
    }

    fn trials(&self, problem: &Arc<Problem>, grid: Grid) -> Vec<MatmulTrial> {
        let case = self.case_of(problem, grid);
        match self.configs {
            ConfigSource::Explicit(config) => {
                vec![MatmulTrial::explicit(problem, Matmul { config, ..case })]
            }
            ConfigSource::Candidates(family) => (candidates(family, &case).into_iter())
                .map(|candidate| MatmulTrial::of_candidate(problem, case, candidate))
                .collect(),
        }
    }
}

/// Tries every setting on every problem: by dtypes, then problem, then config, then the rest.
pub(crate) fn trials(
    problems: &[Problem],
    settings: &[MatmulSetting],
    grid: Grid,
) -> Result<Vec<MatmulTrial>> {
    check_case_count(&[problems.len(), settings.len()])?;
    let operands =
        |each: &&MatmulSetting| (each.case.w_dtype, each.case.a_dtype, each.distribution);
    let (mut varied, mut trials) = (HashMap::new(), Vec::new());
    for alike in grouped(settings, operands) {
        for (index, problem) in problems.iter().enumerate() {
            let key = (index, alike[0].distribution);
            let problem = varied.entry(key).or_insert_with(|| alike[0].vary(problem));
            let unordered = alike.iter().flat_map(|setting| setting.trials(problem, grid));
            trials.extend(grouped(unordered, |trial| trial.variant.clone()).into_iter().flatten());
            check_case_count(&[trials.len()])?;
        }
    }
    Ok(trials)
}
