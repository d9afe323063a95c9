//! The axes of `prefill-matmul` and `tune`.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::MatmulProblem;
use crate::hardware::{
    Activation, Broadcast, ComputeConfig, DType, Fidelity, Matmul, MatmulConfig, MatmulFamily,
    Placement, Placements, Preset, ShardSpec,
};
use crate::names;
use crate::notes::no_effect;
use crate::sweep::axes::{AxisTable, axis_of, axis_table};
use crate::sweep::file::{GridSize, Size};
use crate::tensor::distribution::Distribution;
use crate::workload::Conditions;

axis_table! {
    struct MatmulAxes {
        w_dtype: DType = DType::Bf16;
        a_dtype: DType = DType::Bf16;
        out_dtype: DType = DType::Bf16;
        distribution: Distribution = Distribution::Normal;
        batch: Size = Size(1);
        fused_activation: Fused;
        a_memory: Placement = Placement::Dram;
        a_shard: ShardSpec;
        w_memory: Placement = Placement::Dram;
        out_memory: Placement = Placement::Dram;
        l1_taken: u32 = 0;
        family: MatmulFamily, hides config;
        config: ListedConfig = MatmulFamily::Auto.into(), hides family;
        core_grid: GridSize;
        preset: Preset = Preset::SdpaHifi2, hides fidelity fp32_acc packer_l1_acc;
        fidelity | "math_fidelity": Fidelity = preset.compute().fidelity;
        fp32_acc | "fp32_dest_acc_en": bool = preset.compute().fp32_acc;
        packer_l1_acc: bool = preset.compute().packer_l1_acc;
        math_approx_mode | "math_approx": bool = false;
    } => MatmulSetting {
        let case = Matmul {
            batch: batch.0,
            broadcast: (batch.0 > 1).then_some(Broadcast::Weights),
            a_dtype,
            out_dtype,
            fused_activation: fused_activation.or(config.activation).and_then(|fused| fused.0),
            memory: Placements { a: a_memory, w: w_memory, out: out_memory },
            a_shard: a_shard.filter(|_| a_memory.is_sharded()),
            l1_taken: l1_taken.into(),
            ..Matmul::new([1; 3], w_dtype, ComputeConfig { fidelity, fp32_acc, packer_l1_acc, math_approx_mode })
        };
        let configs = match (config.source, core_grid) {
            (ConfigSource::Candidates(MatmulFamily::Auto), Some(GridSize(grid))) => {
                ConfigSource::Explicit(MatmulConfig::AutoOnGrid(grid))
            }
            (source, _) => source,
        };
        MatmulSetting { case, distribution, configs }
    }
}

impl MatmulAxes {
    /// Returns the settings of these flags over each tuple over the `crossed` axes.
    pub fn settings(&self, tuples: &[Self], crossed: &Self) -> Result<Vec<MatmulSetting>> {
        // The families and the explicit configs together are one axis.
        let join = |axes: Self| {
            let families = axes.family.iter().flat_map(|axis| &axis.0).map(|&family| family.into());
            let explicit = axes.config.iter().flat_map(|axis| &axis.0).copied();
            Self { family: None, config: axis_of(families.chain(explicit)), ..axes }
        };
        let tables: Vec<Self> = self.layered(tuples, crossed).into_iter().map(join).collect();
        let settings = Self::cross_all(tables.iter().cloned())?;
        for MatmulSetting { case, .. } in &settings {
            case.a_dtype.as_operand().and(case.w_dtype.as_operand())?;
        }
        let is_given = |axis: fn(&Self) -> bool| tables.iter().any(axis);
        if is_given(|axes| axes.a_shard.is_some())
            && settings.iter().all(|setting| setting.case.a_shard.is_none())
        {
            no_effect("`a_shard`", "on activations that are not sharded");
        }
        if is_given(|axes| axes.core_grid.is_some())
            && !is_given(|axes| axes.core_grid.is_some() && axes.has_auto())
        {
            no_effect("`core_grid`", "without the family auto, or on a config that has its own");
        }
        if is_given(Self::replaces_activation) {
            no_effect("a config's own `fused_activation`", "beside the axis or flag of that name");
        }
        Ok(settings)
    }

    fn has_auto(&self) -> bool {
        let is_auto =
            |config: &ListedConfig| config.source == ConfigSource::Candidates(MatmulFamily::Auto);
        self.config.as_ref().is_none_or(|axis| axis.0.iter().any(is_auto))
    }

    fn replaces_activation(&self) -> bool {
        let mut own =
            self.config.iter().flat_map(|axis| &axis.0).filter_map(|config| config.activation);
        self.fused_activation.as_ref().is_some_and(|axis| own.any(|own| !axis.0.contains(&own)))
    }
}

/// This is a fused activation, or `none`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Fused(Option<Activation>);

impl FromStr for Fused {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let gates = Activation::ALL.iter().copied().filter(|function| function.is_gate());
        let choices = gates.map(Some).chain([None]).map(Self);
        let named = choices.clone().find(|choice| names::same(&choice.to_string(), text));
        named.ok_or_else(|| names::unknown("activation", text.trim(), choices))
    }
}

impl TryFrom<String> for Fused {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Fused {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.map_or("none", Activation::name))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConfigSource {
    Candidates(MatmulFamily),
    Explicit(MatmulConfig),
}

impl ConfigSource {
    pub fn family(self) -> MatmulFamily {
        match self {
            Self::Candidates(family) => family,
            Self::Explicit(config) => config.family(),
        }
    }
}

/// A config in a file may hold its fused activation, as ttnn's own configs do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct ListedConfig {
    pub source: ConfigSource,
    activation: Option<Fused>,
}

impl TryFrom<toml::Table> for ListedConfig {
    type Error = String;

    fn try_from(mut keys: toml::Table) -> Result<Self, String> {
        let reason = |error: toml::de::Error| error.message().to_owned();
        let activation = keys.remove("fused_activation").map(Fused::deserialize).transpose();
        let config = MatmulConfig::deserialize(keys).map_err(reason)?;
        Ok(Self { activation: activation.map_err(reason)?, ..config.into() })
    }
}

impl From<MatmulFamily> for ListedConfig {
    fn from(family: MatmulFamily) -> Self {
        Self { source: ConfigSource::Candidates(family), activation: None }
    }
}

impl From<MatmulConfig> for ListedConfig {
    fn from(config: MatmulConfig) -> Self {
        match config {
            MatmulConfig::Auto => MatmulFamily::Auto.into(),
            config => Self { source: ConfigSource::Explicit(config), activation: None },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MatmulSetting {
    /// This matmul has no shape, card or config yet.
    pub case: Matmul,
    pub distribution: Distribution,
    pub configs: ConfigSource,
}

impl MatmulSetting {
    /// Returns the problem's matmul at this setting, with ttnn's own config.
    pub fn case_of(&self, problem: &MatmulProblem, conditions: &Conditions) -> Matmul {
        let ([m, k, n], banks) = (problem.dims, conditions.card.dram_banks);
        // Only weights that are sharded across the banks depend on how many there are.
        let is_across_banks = self.case.memory.w == Placement::DramWidthSharded;
        let dram_banks = Some(banks).filter(|_| is_across_banks && banks != self.case.banks());
        Matmul {
            m,
            k,
            n,
            bias: problem.bias,
            device_grid: conditions.grid,
            dram_banks,
            ..self.case
        }
    }

    /// Settings that agree in this compute the same values, and so compete for one winner.
    pub fn task(&self) -> (Distribution, usize, Option<Activation>) {
        (self.distribution, self.case.batch, self.case.fused_activation)
    }

    /// Returns a copy of the problem for this setting's task.
    pub fn vary(&self, problem: &MatmulProblem) -> Arc<MatmulProblem> {
        Arc::new(MatmulProblem { distribution: self.distribution, ..problem.clone() })
    }
}
