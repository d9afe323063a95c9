//! The DiT's sweep files: named precision settings, which may differ by block and projection.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{Blocks, Projection, Stage};
use crate::hardware::{ComputeConfig, DType, Fidelity, Preset, ProgramConfig};
use crate::names;
use crate::sweep::file::{self, GateOptions, RunTable, Version};

/// The most variants in a sweep, and the most overrides in a variant.
const MAX_ENTRIES: usize = 10_000;
/// Leaves room for an extension within a file name's 255 bytes.
const MAX_NAME_BYTES: usize = 200;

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

/// How one matmul runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Setting {
    pub w_dtype: DType,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(skip)]
    pub config: ProgramConfig,
    /// Whether an `auto` config stands for the timing model's fastest instead of ttnn's choice.
    #[serde(skip)]
    pub tuned: bool,
}

impl Setting {
    /// A name such as `bfp8_HiFi2_fp32acc`.
    pub fn label(&self) -> String {
        format!("{}_{}", self.w_dtype, self.compute.label())
    }
}

/// What is unset follows `preset`, or else is bf16 weights at HiFi2 with fp32 accumulation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    #[serde(default)]
    pub w_dtype: DType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<Preset>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fp32_acc: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packer_l1_acc: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ff_dtype: Option<DType>,
    /// The format of a cross-attention block's hoisted keys and values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_dtype: Option<DType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdpa_fidelity: Option<Fidelity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdpa_fp32_acc: Option<bool>,
    /// Whether matmuls get the program config that the timing model finds fastest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tuned: bool,
    /// Applied in order, so the last that matches wins.
    #[serde(rename = "override", default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
}

/// Changes some settings for some matmuls.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// Every block and the head when absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<Blocks>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projections: Option<Vec<Projection>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub w_dtype: Option<DType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fp32_acc: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packer_l1_acc: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<ProgramConfig>,
}

impl Override {
    fn covers(&self, stage: Stage, part: Projection) -> bool {
        let in_blocks = |blocks: &Blocks| matches!(stage, Stage::Block(b) if blocks.0.contains(&b));
        let in_list = |list: &Vec<Projection>| list.iter().any(|item| item.parts().contains(&part));
        self.blocks.as_ref().is_none_or(in_blocks) && self.projections.as_ref().is_none_or(in_list)
    }

    fn applied_to(&self, base: Setting) -> Setting {
        Setting {
            w_dtype: self.w_dtype.unwrap_or(base.w_dtype),
            compute: ComputeConfig {
                fidelity: self.fidelity.unwrap_or(base.compute.fidelity),
                fp32_acc: self.fp32_acc.unwrap_or(base.compute.fp32_acc),
                packer_l1_acc: self.packer_l1_acc.unwrap_or(base.compute.packer_l1_acc),
            },
            config: self.config.unwrap_or(base.config),
            tuned: base.tuned,
        }
    }
}

impl Variant {
    /// The setting of a matmul; for fused QKV, that of its first part.
    pub fn setting(&self, stage: Stage, projection: Projection) -> Setting {
        let part = projection.parts()[0];
        let is_feed_forward = matches!(part, Projection::Ff1 | Projection::Ff2);
        let own = Override {
            w_dtype: self.ff_dtype.filter(|_| is_feed_forward),
            fidelity: self.fidelity,
            fp32_acc: self.fp32_acc,
            packer_l1_acc: self.packer_l1_acc,
            ..Override::default()
        };
        let preset = Setting {
            w_dtype: self.w_dtype,
            compute: self.preset.unwrap_or(Preset::Hifi2Fp32).compute(),
            config: ProgramConfig::Auto,
            tuned: self.tuned,
        };
        let matching = self.overrides.iter().filter(|change| change.covers(stage, part));
        matching.fold(own.applied_to(preset), |setting, change| change.applied_to(setting))
    }

    /// Whether a self-attention block can run Q, K and V as one matmul.
    pub fn fuses_qkv(&self, stage: Stage) -> bool {
        let fused = self.setting(stage, Projection::Qkv);
        Projection::Qkv.parts().into_iter().all(|part| self.setting(stage, part) == fused)
    }

    pub fn sdpa_compute(&self) -> ComputeConfig {
        let fidelity = self.sdpa_fidelity.unwrap_or(Fidelity::HiFi2);
        ComputeConfig::new(fidelity, self.sdpa_fp32_acc.unwrap_or(false))
    }

    /// The name with whatever could leave a folder percent-encoded.
    pub fn file_stem(&self) -> String {
        let encode = |c: char| match c {
            '/' | '\\' | '%' | '\0'..' ' => format!("%{:02X}", c as u8),
            _ => c.to_string(),
        };
        self.name.chars().map(encode).collect()
    }

    /// Refuses an override that could never apply to a model of `depth` blocks.
    pub(super) fn check_overrides(&self, depth: usize) -> Result<()> {
        for (number, change) in (1..).zip(&self.overrides) {
            let place = format!("override {number} of variant {:?}", self.name);
            let last = change.blocks.as_ref().and_then(|blocks| blocks.0.last());
            if let Some(last) = last {
                ensure!(*last < depth, "{place} names block {last}; the model has 0-{}", depth - 1);
            }
            let listed = change.projections.as_deref();
            ensure!(listed != Some(&[]), "{place} has an empty list of projections");
            ensure!(
                last.is_none() || !listed.unwrap_or_default().contains(&Projection::Head),
                "{place} names both blocks and the head, which is in no block; split it in two"
            );
        }
        Ok(())
    }
}

impl SweepFile {
    /// The user's file, or else the built-in 15 variants.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let sweep: Self = file::load(path, include_str!("../../../sweeps/dit-block.toml"))?;
        sweep.check().with_context(|| {
            format!("cannot use {}", path.unwrap_or(Path::new("the sweep")).display())
        })?;
        Ok(sweep)
    }

    /// The variants named, in the file's order. `all` names every one.
    pub fn select(&self, wanted: &[String]) -> Result<Vec<Variant>> {
        let is_named = |variant: &Variant, name: &String| {
            names::same(name, "all") || names::same(name, &variant.name)
        };
        let is_known = |name: &&String| self.variants.iter().any(|known| is_named(known, name));
        if let Some(name) = wanted.iter().find(|name| !is_known(name)) {
            let choices = self.variants.iter().map(|variant| variant.name.as_str());
            return Err(anyhow!(names::unknown("variant", name, choices.chain(["all"]))));
        }
        let is_wanted = |variant: &&Variant| wanted.iter().any(|name| is_named(variant, name));
        Ok(self.variants.iter().filter(is_wanted).cloned().collect())
    }

    fn check(&self) -> Result<()> {
        let count = self.variants.len();
        ensure!(
            (1..=MAX_ENTRIES).contains(&count),
            "the sweep has {count} variants; it must have from 1 to {MAX_ENTRIES}"
        );
        let mut seen = HashSet::new();
        for variant in &self.variants {
            let name = &variant.name;
            ensure!(
                !name.trim().is_empty() && variant.file_stem().len() <= MAX_NAME_BYTES,
                "the variant name {name:?} must be from 1 to {MAX_NAME_BYTES} bytes long"
            );
            ensure!(seen.insert(name.trim().to_lowercase()), "two variants are named {name:?}");
            ensure!(
                variant.overrides.len() <= MAX_ENTRIES,
                "variant {name:?} has more than the limit of {MAX_ENTRIES} overrides"
            );
        }
        Ok(())
    }
}
