//! The axes of a matmul sweep: crossed, listed as tuples, or both.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::check_case_count;
use super::file::{Axis, distinct};
use crate::hardware::{ComputeConfig, DType, Family, Fidelity, Preset, ProgramConfig};
use crate::names::List;
use crate::workload::matmul::Distribution;

/// An `[axes]` table, or one of a file's `[[settings]]`. Its values are crossed.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Axes {
    pub w_dtype: Option<Axis<DType>>,
    pub a_dtype: Option<Axis<DType>>,
    /// Sets the next three together; any of those that is given beside it wins.
    pub preset: Option<Axis<Preset>>,
    pub fidelity: Option<Axis<Fidelity>>,
    pub fp32_acc: Option<Axis<bool>>,
    pub packer_l1_acc: Option<Axis<bool>>,
    pub distribution: Option<Axis<Distribution>>,
    pub family: Option<Axis<Family>>,
    pub config: Option<Axis<ProgramConfig>>,
}

/// Where a case's program config comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Configs {
    Candidates(Family),
    Explicit(ProgramConfig),
}

/// One value on every axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Setting {
    pub w_dtype: DType,
    pub a_dtype: DType,
    pub distribution: Distribution,
    pub configs: Configs,
    pub compute: ComputeConfig,
}

fn values<T: Clone>(axis: &Option<Axis<T>>, default: T) -> Vec<T> {
    axis.clone().map_or(vec![default], |Axis(values)| values)
}

impl Axes {
    /// These axes, with those that they leave out taken from `base`.
    pub fn over(self, base: &Self) -> Self {
        let base = base.clone();
        let compute = if self.preset.is_some() { Self::default() } else { base.clone() };
        let configs = if self.family.is_some() || self.config.is_some() {
            Self::default()
        } else {
            base.clone()
        };
        Self {
            w_dtype: self.w_dtype.or(base.w_dtype),
            a_dtype: self.a_dtype.or(base.a_dtype),
            preset: self.preset.or(base.preset),
            fidelity: self.fidelity.or(compute.fidelity),
            fp32_acc: self.fp32_acc.or(compute.fp32_acc),
            packer_l1_acc: self.packer_l1_acc.or(compute.packer_l1_acc),
            distribution: self.distribution.or(base.distribution),
            family: self.family.or(configs.family),
            config: self.config.or(configs.config),
        }
    }

    pub fn computes(&self) -> Vec<ComputeConfig> {
        let mut computes = Vec::new();
        // With nothing said, this is ttnn's usual HiFi2 with 16-bit accumulation.
        for preset in
            distinct(values(&self.preset, Preset::SdpaHifi2)).into_iter().map(Preset::compute)
        {
            for fidelity in distinct(values(&self.fidelity, preset.fidelity)) {
                for fp32_acc in distinct(values(&self.fp32_acc, preset.fp32_acc)) {
                    for packer_l1_acc in distinct(values(&self.packer_l1_acc, preset.packer_l1_acc))
                    {
                        computes.push(ComputeConfig { fidelity, fp32_acc, packer_l1_acc });
                    }
                }
            }
        }
        distinct(computes)
    }

    pub fn settings(&self) -> Result<Vec<Setting>> {
        let families =
            self.family.iter().flat_map(|axis| &axis.0).map(|&family| Configs::Candidates(family));
        let explicit = self.config.iter().flat_map(|axis| &axis.0).map(|&config| match config {
            ProgramConfig::Auto => Configs::Candidates(Family::Auto),
            config => Configs::Explicit(config),
        });
        let mut sources = distinct(families.chain(explicit));
        if sources.is_empty() {
            sources.push(Configs::Candidates(Family::Auto));
        }
        let [w_dtypes, a_dtypes] =
            [&self.w_dtype, &self.a_dtype].map(|axis| distinct(values(axis, DType::Bf16)));
        let (distributions, computes) =
            (distinct(values(&self.distribution, Distribution::Normal)), self.computes());
        check_case_count(&[
            w_dtypes.len(),
            a_dtypes.len(),
            distributions.len(),
            sources.len(),
            computes.len(),
        ])?;

        let mut settings = Vec::new();
        for &w_dtype in &w_dtypes {
            for &a_dtype in &a_dtypes {
                for &distribution in &distributions {
                    for &configs in &sources {
                        let with =
                            |&compute| Setting { w_dtype, a_dtype, distribution, configs, compute };
                        settings.extend(computes.iter().map(with));
                    }
                }
            }
        }
        Ok(settings)
    }
}

/// Each tuple over the crossed axes, with the flags over both.
pub fn expand(flags: &Axes, tuples: &[Axes], crossed: &Axes) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    for tuple in if tuples.is_empty() { std::slice::from_ref(crossed) } else { tuples } {
        settings.extend(flags.clone().over(&tuple.clone().over(crossed)).settings()?);
        check_case_count(&[settings.len()])?;
    }
    Ok(distinct(settings))
}

/// `true` or `false` in a list flag, in any of the usual spellings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Switch(pub bool);

impl std::str::FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(Self(true)),
            "false" | "off" | "no" | "0" => Ok(Self(false)),
            _ => Err(crate::names::unknown("value", text, ["true", "false", "both"])),
        }
    }
}

/// Parses a list of switches, in which `both` stands for `false,true`.
pub(crate) fn switches(text: &str) -> Result<List<Switch>, String> {
    text.to_lowercase().replace("both", "false,true").parse()
}

impl std::fmt::Display for Switch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The flags that replace a sweep's compute axes.
#[derive(Debug, Clone, Default, clap::Args, Serialize)]
pub struct ComputeFlags {
    /// Math fidelities: LoFi, HiFi2, HiFi3, HiFi4
    #[arg(long, alias = "fidelity", value_name = "LIST")]
    pub fidelities: Option<List<Fidelity>>,

    /// 32-bit accumulation: true, false or both
    #[arg(long, value_name = "LIST", value_parser = switches)]
    pub fp32_acc: Option<List<Switch>>,

    /// Accumulation by the packer in L1: true, false or both
    #[arg(long, value_name = "LIST", value_parser = switches)]
    pub packer_l1_acc: Option<List<Switch>>,

    /// Named compute configs: hifi2_fp32acc, hifi4_fp32acc, hifi4_fp32acc_noapprox, lofi_fp32acc,
    /// sdpa_hifi2, sdpa_hifi4
    #[arg(long, alias = "preset", value_name = "LIST")]
    pub presets: Option<List<Preset>>,
}

/// A list flag as an axis.
pub fn flag_axis<T: Clone>(list: &Option<List<T>>) -> Option<Axis<T>> {
    list.clone().map(|List(values)| Axis(values))
}

impl ComputeFlags {
    pub fn axes(&self) -> Axes {
        let switches = |list| {
            flag_axis(list).map(|Axis(values)| Axis(values.iter().map(|&Switch(on)| on).collect()))
        };
        Axes {
            preset: flag_axis(&self.presets),
            fidelity: flag_axis(&self.fidelities),
            fp32_acc: switches(&self.fp32_acc),
            packer_l1_acc: switches(&self.packer_l1_acc),
            ..Axes::default()
        }
    }
}
