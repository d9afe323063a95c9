//! Named precision settings, which may differ by block and projection.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::graph::{Blocks, Projection, Stage};
use crate::groups::grouped;
use crate::hardware::{
    Activation, ComputeConfig, DType, Fidelity, MatmulConfig, Placement, Preset, ShardSpec,
};
use crate::ops::{Norm, Sdpa};

/// How one matmul runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Setting {
    pub w_dtype: DType,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(skip)]
    pub config: Option<MatmulConfig>,
    /// Whether the timing model's fastest config takes the place of ttnn's own choice.
    #[serde(skip)]
    pub tuned: bool,
    #[serde(skip)]
    pub keys: MatmulKeys,
}

impl Setting {
    /// A name such as `bfp8_HiFi2_fp32acc`.
    pub fn label(&self) -> String {
        format!("{}_{}", self.w_dtype, self.compute.label())
    }
}

/// Defines a variant and an override, which share most of their keys. `serde(flatten)` would let
/// unknown keys through, and lose the line numbers in errors.
macro_rules! tables {
    (compute { $($compute:ident: $compute_type:ty,)+ }
     layer { $($(#[$layer_doc:meta])* $layer:ident: $layer_type:ty,)+ }
     matmul { $($(#[$matmul_doc:meta])* $matmul:ident: $matmul_type:ty,)+ }) => {
        /// What is unset follows `preset`, or else is bf16 weights at HiFi2 with fp32 accumulation.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Variant {
            pub name: String,
            #[serde(default)]
            pub w_dtype: DType,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub preset: Option<Preset>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $compute: Option<$compute_type>,)+
            #[serde(skip_serializing_if = "Option::is_none")]
            pub ff_dtype: Option<DType>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $layer: Option<$layer_type>,)+
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $matmul: Option<$matmul_type>,)+
            /// Whether matmuls get the program config that the timing model finds fastest.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub tuned: bool,
            /// They apply in order, so the last that matches wins.
            #[serde(rename = "override", default, skip_serializing_if = "Vec::is_empty")]
            pub overrides: Vec<Override>,
        }

        /// An override changes some settings for some matmuls, or for some blocks.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Override {
            /// Without this, it covers every block and the head.
            #[serde(alias = "layers", skip_serializing_if = "Option::is_none")]
            pub blocks: Option<Blocks>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub projections: Option<Vec<Projection>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub w_dtype: Option<DType>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $compute: Option<$compute_type>,)+
            #[serde(skip_serializing_if = "Option::is_none")]
            pub config: Option<MatmulConfig>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $layer: Option<$layer_type>,)+
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $matmul: Option<$matmul_type>,)+
        }

        /// What is stated for the norms and the attention of one stage.
        #[derive(Debug, Clone, Copy, Default, PartialEq)]
        pub struct LayerKeys {
            $($(#[$layer_doc])* pub $layer: Option<$layer_type>,)+
        }

        /// What is stated for one matmul, besides its precision and its config.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct MatmulKeys {
            $($(#[$matmul_doc])* pub $matmul: Option<$matmul_type>,)+
        }

        tables!(@methods Variant, [$($compute)+] [$($layer)+] [$($matmul)+]);
        tables!(@methods Override, [$($compute)+] [$($layer)+] [$($matmul)+]);
    };
    (@methods $name:ident, [$($compute:ident)+] [$($layer:ident)+] [$($matmul:ident)+]) => {
        impl $name {
            fn over_matmul(&self, base: Setting) -> Setting {
                let Setting { compute, keys, .. } = base;
                let compute = ComputeConfig { $($compute: self.$compute.unwrap_or(compute.$compute),)+ ..compute };
                Setting { compute, keys: MatmulKeys { $($matmul: self.$matmul.or(keys.$matmul),)+ }, ..base }
            }

            fn over_layer(&self, base: LayerKeys) -> LayerKeys {
                LayerKeys { $($layer: self.$layer.or(base.$layer),)+ }
            }

            /// The same table, stating the dtype and compute config of `setting`.
            pub fn stating(self, Setting { w_dtype, compute, .. }: Setting) -> Self {
                Self { w_dtype: w_dtype.into(), $($compute: Some(compute.$compute),)+ ..self }
            }
        }
    };
}

tables! {
    compute {
        fidelity: Fidelity,
        fp32_acc: bool,
        packer_l1_acc: bool,
    }
    layer {
        /// The format to which keys and values are cast. In the DiT, only the hoisted ones are.
        kv_dtype: DType,
        sdpa_fidelity: Fidelity,
        sdpa_fp32_acc: bool,
        q_chunk: usize,
        k_chunk: usize,
        exp_approx_mode: bool,
        sdpa_math_approx_mode: bool,
        norm_fidelity: Fidelity,
        norm_fp32_acc: bool,
        norm_math_approx_mode: bool,
    }
    matmul {
        /// The activations are cast to this format first.
        a_dtype: DType,
        out_dtype: DType,
        /// The activations are moved there first.
        a_memory: Placement,
        a_shard: ShardSpec,
        w_memory: Placement,
        out_memory: Placement,
        /// This takes the place of the activation that follows the matmul, if one does.
        fused_activation: Activation,
        math_approx_mode: bool,
    }
}

impl LayerKeys {
    pub fn norm<const RMS: bool>(&self, eps: f64) -> Norm<RMS> {
        let fidelity = self.norm_fidelity.unwrap_or(Fidelity::HiFi4);
        let compute = ComputeConfig::new(fidelity, self.norm_fp32_acc.unwrap_or(true));
        let math_approx_mode = self.norm_math_approx_mode.unwrap_or(false);
        Norm::new(eps, ComputeConfig { math_approx_mode, ..compute })
    }

    /// Non-causal attention over heads of `head_dim` before padding. `chunk` and `compute` are the
    /// model's defaults.
    pub fn attention(&self, head_dim: usize, chunk: usize, compute: ComputeConfig) -> Sdpa {
        Sdpa {
            scale: (head_dim as f64).powf(-0.5),
            q_chunk: self.q_chunk.unwrap_or(chunk),
            k_chunk: self.k_chunk.unwrap_or(chunk),
            compute: ComputeConfig {
                fidelity: self.sdpa_fidelity.unwrap_or(compute.fidelity),
                fp32_acc: self.sdpa_fp32_acc.unwrap_or(compute.fp32_acc),
                packer_l1_acc: false,
                math_approx_mode: self.sdpa_math_approx_mode.unwrap_or(false),
            },
            is_causal: false,
            exp_approx_mode: self.exp_approx_mode.unwrap_or(false),
        }
    }
}

impl Override {
    fn covers_stage(&self, stage: Stage) -> bool {
        self.blocks
            .as_ref()
            .is_none_or(|blocks| stage.block().is_some_and(|own| blocks.0.contains(&own)))
    }

    fn covers(&self, stage: Stage, part: Projection) -> bool {
        let in_list = |list: &Vec<Projection>| list.iter().any(|item| item.parts().contains(&part));
        self.covers_stage(stage) && self.projections.as_ref().is_none_or(in_list)
    }

    fn applied_to(&self, base: Setting) -> Setting {
        let (w_dtype, config) = (self.w_dtype.unwrap_or(base.w_dtype), self.config.or(base.config));
        self.over_matmul(Setting { w_dtype, config, ..base })
    }
}

impl Variant {
    /// The setting of a matmul; for fused QKV, that of its first part.
    pub fn setting(&self, stage: Stage, projection: Projection) -> Setting {
        let part = projection.parts()[0];
        let is_feed_forward = matches!(part, Projection::Ff1 | Projection::Ff2);
        let own = self.over_matmul(Setting {
            w_dtype: self.ff_dtype.filter(|_| is_feed_forward).unwrap_or(self.w_dtype),
            compute: self.preset.unwrap_or(Preset::Hifi2Fp32).compute(),
            config: None,
            tuned: self.tuned,
            keys: MatmulKeys::default(),
        });
        let matching = self.overrides.iter().filter(|change| change.covers(stage, part));
        matching.fold(own, |setting, change| change.applied_to(setting))
    }

    /// Returns the weights' dtype and the compute config, if all matmuls share them.
    pub fn uniform_precision(&self) -> Option<(DType, ComputeConfig)> {
        let setting = self.setting(Stage::Block(0), Projection::Ff1);
        let is_uniform = self.overrides.is_empty() && self.ff_dtype.is_none();
        is_uniform.then_some((setting.w_dtype.into(), setting.compute))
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

    pub fn layer(&self, stage: Stage) -> LayerKeys {
        let matching = self.overrides.iter().filter(|change| change.covers_stage(stage));
        matching.fold(self.over_layer(LayerKeys::default()), |keys, change| change.over_layer(keys))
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
                listed.is_none() || change.over_layer(LayerKeys::default()) == LayerKeys::default(),
                "{place} sets a norm or the attention, which belongs to no projection; split it in two"
            );
            ensure!(
                change.fused_activation.is_none()
                    || listed.is_none_or(|list| list == [Projection::Ff1]),
                "{place} fuses an activation, and only ff1 is followed by one"
            );
            ensure!(
                last.is_none() || !listed.unwrap_or_default().contains(&Projection::Head),
                "{place} names both blocks and the head, which is in no block; split it in two"
            );
        }
        Ok(())
    }
}
