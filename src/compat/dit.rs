//! The released forms of the DiT's variants. They have the same keys as their successors.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::backend::{Adapted, Backend};
use super::converted;
use super::gate::{Gate, GateOptions};
use super::hardware::ProgramConfig;
use super::jobs::conditions;
use crate::graph::{Blocks, Projection, Stage};
use crate::hardware::{Card, ComputeConfig, DType, Fidelity, Grid, Preset};
use crate::precision::{self, VariantFile};
use crate::sweep::file::{RunTable, Version};
use crate::workload::dit::plan::Plan;
use crate::workload::dit::{DEFAULT_VARIANTS, DitSweep, Golden, Problem};

/// Defines a struct whose optional keys are left out of its file when they are unset.
macro_rules! table {
    ($name:ident { $($own:tt)* } $($key:ident: $type:ty),+; $($last:tt)*) => {
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $key: Option<$type>,)+
            $($last)*
        }
    };
}

table! {
    Variant { pub name: String, #[serde(default)] pub w_dtype: DType, }
    preset: Preset, fidelity: Fidelity, fp32_acc: bool, packer_l1_acc: bool, ff_dtype: DType,
    kv_dtype: DType, sdpa_fidelity: Fidelity, sdpa_fp32_acc: bool;
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tuned: bool,
    #[serde(rename = "override", default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
}

table! {
    Override {}
    blocks: Blocks, projections: Vec<Projection>, w_dtype: DType, fidelity: Fidelity,
    fp32_acc: bool, packer_l1_acc: bool, config: ProgramConfig;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Setting {
    pub w_dtype: DType,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(skip)]
    pub config: ProgramConfig,
    #[serde(skip)]
    pub tuned: bool,
}

impl Setting {
    pub fn label(&self) -> String {
        format!("{}_{}", self.w_dtype, self.compute.label())
    }
}

impl Variant {
    /// A variant that no file could hold, such as one with a config of size 0, keeps only its name.
    fn successor(&self) -> precision::Variant {
        converted(self).unwrap_or_else(|_| precision::Variant {
            name: self.name.clone(),
            ..Default::default()
        })
    }

    pub fn setting(&self, stage: Stage, projection: Projection) -> Setting {
        let precision::Setting { w_dtype, compute, config, tuned, .. } =
            self.successor().setting(stage, projection);
        let config =
            config.and_then(|config| config.try_into().ok()).unwrap_or(ProgramConfig::Auto);
        Setting { w_dtype, compute, config, tuned }
    }

    pub fn fuses_qkv(&self, stage: Stage) -> bool {
        self.successor().fuses_qkv(stage)
    }

    pub fn sdpa_compute(&self) -> ComputeConfig {
        self.successor().layer(Stage::Head).attention(1, 1, Preset::SdpaHifi2.compute()).compute
    }

    pub fn file_stem(&self) -> String {
        self.successor().file_stem()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SweepFile {
    #[serde(default, skip_serializing)]
    pub version: Version,
    pub blocks: Option<Blocks>,
    #[serde(default)]
    pub chain: bool,
    pub timesteps: Option<Vec<u32>>,
    #[serde(default)]
    pub run: RunTable,
    #[serde(default)]
    pub gate: GateOptions,
    #[serde(rename = "variant", alias = "variants")]
    pub variants: Vec<Variant>,
}

impl SweepFile {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        converted(<VariantFile>::load(path, DEFAULT_VARIANTS)?)
    }

    pub fn select(&self, wanted: &[String]) -> Result<Vec<Variant>> {
        converted(converted::<VariantFile>(self)?.select(wanted)?)
    }
}

#[derive(Clone)]
pub struct Settings {
    pub gate: Gate,
    pub card: Card,
    pub grid: Grid,
    pub validate: bool,
    pub save_outputs: Option<PathBuf>,
}

impl<'a> DitSweep<'a> {
    pub fn new(problem: &'a Problem, variants: Vec<Variant>, settings: Settings) -> Result<Self> {
        let Settings { gate, card, grid, validate, save_outputs } = settings;
        let conditions = conditions(card, grid, gate.into(), validate);
        Self::of(problem, converted(variants)?, conditions, save_outputs)
    }
}

impl<'a> Plan<'a> {
    pub fn search(
        problem: &'a Problem,
        golden: &'a Golden,
        uniform: Vec<Variant>,
        settings: Settings,
        seed: u64,
        emulator: &mut dyn Backend,
    ) -> Result<Self> {
        let mut sweep = DitSweep::new(problem, uniform, settings)?.scored_against(golden);
        sweep.conditions.seed = seed;
        Self::find(sweep, &mut Adapted(emulator))
    }
}
