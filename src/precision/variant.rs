//! Named precision settings, which may differ by block and projection.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::graph::{Blocks, Projection, Stage};
use crate::groups::grouped;
use crate::hardware::{ComputeConfig, DType, Fidelity, MatmulConfig, Preset};

/// How one matmul runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub w_dtype: DType,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(skip)]
    pub config: Option<MatmulConfig>,
    /// Whether the timing model's fastest config takes the place of ttnn's own choice.
    #[serde(skip)]
    pub tuned: bool,
}

impl Setting {
    /// A name such as `bfp8_HiFi2_fp32acc`.
    pub fn label(&self) -> String {
        format!("{}_{}", self.w_dtype, self.compute.label())
    }
}

/// Defines a table with the keys that set a matmul, between keys of its own. `serde(flatten)` would
/// let unknown keys through, and lose the line numbers in errors.
macro_rules! with_matmul_keys {
    ($(#[$meta:meta])* struct $name:ident { $($before:tt)* } { $($after:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            $($before)*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub fidelity: Option<Fidelity>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub fp32_acc: Option<bool>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub packer_l1_acc: Option<bool>,
            $($after)*
        }

        impl $name {
            fn with_matmul_keys(&self, mut setting: Setting) -> Setting {
                let compute = &mut setting.compute;
                compute.fidelity = self.fidelity.unwrap_or(compute.fidelity);
                compute.fp32_acc = self.fp32_acc.unwrap_or(compute.fp32_acc);
                compute.packer_l1_acc = self.packer_l1_acc.unwrap_or(compute.packer_l1_acc);
                setting
            }

            /// The same table, stating the dtype and compute config of `setting`.
            pub fn stating(self, Setting { w_dtype, compute, .. }: Setting) -> Self {
                Self {
                    w_dtype: w_dtype.into(),
                    fidelity: Some(compute.fidelity),
                    fp32_acc: Some(compute.fp32_acc),
                    packer_l1_acc: Some(compute.packer_l1_acc),
                    ..self
                }
            }
        }
    };
}

with_matmul_keys! {
    /// What is unset follows `preset`, or else is bf16 weights at HiFi2 with fp32 accumulation.
    struct Variant {
        pub name: String,
        #[serde(default)]
        pub w_dtype: DType,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub preset: Option<Preset>,
    } {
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
        /// They apply in order, so the last that matches wins.
        #[serde(rename = "override", default, skip_serializing_if = "Vec::is_empty")]
        pub overrides: Vec<Override>,
    }
}

with_matmul_keys! {
    /// An override changes some settings for some matmuls.
    struct Override {
        /// Without this, it covers every block and the head.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub blocks: Option<Blocks>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub projections: Option<Vec<Projection>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub w_dtype: Option<DType>,
    } {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub config: Option<MatmulConfig>,
    }
}

impl Override {
    fn covers(&self, stage: Stage, part: Projection) -> bool {
        let in_blocks = |blocks: &Blocks| matches!(stage, Stage::Block(b) if blocks.0.contains(&b));
        let in_list = |list: &Vec<Projection>| list.iter().any(|item| item.parts().contains(&part));
        self.blocks.as_ref().is_none_or(in_blocks) && self.projections.as_ref().is_none_or(in_list)
    }

    fn applied_to(&self, base: Setting) -> Setting {
        let (w_dtype, config) = (self.w_dtype.unwrap_or(base.w_dtype), self.config.or(base.config));
        self.with_matmul_keys(Setting { w_dtype, config, ..base })
    }
}

impl Variant {
    /// The setting of a matmul; for fused QKV, that of its first part.
    pub fn setting(&self, stage: Stage, projection: Projection) -> Setting {
        let part = projection.parts()[0];
        let is_feed_forward = matches!(part, Projection::Ff1 | Projection::Ff2);
        let own = self.with_matmul_keys(Setting {
            w_dtype: self.ff_dtype.filter(|_| is_feed_forward).unwrap_or(self.w_dtype),
            compute: self.preset.unwrap_or(Preset::Hifi2Fp32).compute(),
            config: None,
            tuned: self.tuned,
        });
        let matching = self.overrides.iter().filter(|change| change.covers(stage, part));
        matching.fold(own, |setting, change| change.applied_to(setting))
    }

    /// Adds overrides that give each site its value, with one for all the blocks that share it.
    pub fn override_sites<T: Copy + Eq + std::hash::Hash>(
        &mut self,
        sites: impl IntoIterator<Item = (Stage, Projection, T)>,
        change: impl Fn(T) -> Override,
    ) {
        for alike in grouped(sites, |&(_, projection, value)| (projection, value)) {
            let blocks: Option<_> = alike.iter().map(|(stage, ..)| stage.block()).collect();
            let (_, projection, value) = alike[0];
            let (blocks, projections) = (blocks.map(Blocks), Some(vec![projection]));
            self.overrides.push(Override { blocks, projections, ..change(value) });
        }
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
    pub fn check_overrides(&self, depth: usize) -> Result<()> {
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
