//! Named precision settings, which may differ from site to site.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::pattern::{Blocks, ProjectionName, SitePattern, block_of};
use super::tuning::{TuningScope, takes_x_memory};
use crate::graph::Site;
use crate::groups::grouped;
use crate::hardware::{
    Activation, ComputeConfig, DType, Fidelity, Grid, MatmulConfig, Memory, Placement, Preset,
    ShardSpec,
};
use crate::ops::{Op, Sdpa};

/// How one matmul runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Setting {
    pub w_dtype: DType,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub out_dtype: Option<DType>,
    #[serde(skip)]
    pub config: Option<MatmulConfig>,
    #[serde(skip)]
    pub keys: StatedMatmulKeys,
}

impl Setting {
    /// A name such as `bfp8_HiFi2_fp32acc`.
    pub fn label(&self) -> String {
        let out = self.out_dtype.map(|dtype| format!("_out_{dtype}")).unwrap_or_default();
        format!("{}_{}{out}", self.w_dtype, self.compute.label())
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
            #[serde(skip_serializing_if = "Option::is_none")]
            pub out_dtype: Option<DType>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $layer: Option<$layer_type>,)+
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $matmul: Option<$matmul_type>,)+
            #[serde(default, skip_serializing_if = "TuningScope::is_off")]
            #[serde(serialize_with = "TuningScope::write", deserialize_with = "TuningScope::read")]
            pub tuned: TuningScope,
            /// They apply in order, so the last that matches wins.
            #[serde(rename = "override", default, skip_serializing_if = "Vec::is_empty")]
            pub overrides: Vec<Override>,
        }

        /// An override changes some settings at the sites that match all of its first three keys.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Override {
            #[serde(skip_serializing_if = "Option::is_none")]
            pub sites: Option<Vec<SitePattern>>,
            #[serde(alias = "layers", skip_serializing_if = "Option::is_none")]
            pub blocks: Option<Blocks>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub projections: Option<Vec<ProjectionName>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub w_dtype: Option<DType>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $compute: Option<$compute_type>,)+
            #[serde(skip_serializing_if = "Option::is_none")]
            pub config: Option<MatmulConfig>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub out_dtype: Option<DType>,
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $layer: Option<$layer_type>,)+
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $matmul: Option<$matmul_type>,)+
        }

        /// What is stated for a stage, or for any call but a matmul.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct LayerKeys {
            $($(#[$layer_doc])* pub $layer: Option<$layer_type>,)+
        }

        /// What is stated for one matmul, besides its precision and its config.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct StatedMatmulKeys {
            $($(#[$matmul_doc])* pub $matmul: Option<$matmul_type>,)+
        }

        impl Override {
            /// One that states these keys, at every site.
            pub fn of(layer: LayerKeys, matmul: StatedMatmulKeys) -> Self {
                Self { $($layer: layer.$layer,)+ $($matmul: matmul.$matmul,)+ ..Self::default() }
            }
        }

        tables!(@merging LayerKeys, $($layer)+);
        tables!(@merging StatedMatmulKeys, $($matmul)+);
        tables!(@methods Variant, [$($compute)+] [$($layer)+] [$($matmul)+]);
        tables!(@methods Override, [$($compute)+] [$($layer)+] [$($matmul)+]);
    };
    (@merging $name:ident, $($key:ident)+) => {
        impl $name {
            /// Its own keys, and those of `other` that it lacks.
            pub fn or(self, other: Self) -> Self {
                Self { $($key: self.$key.or(other.$key),)+ }
            }

            /// Its keys that `other` lacks.
            pub fn unless(self, other: Self) -> Self {
                Self { $($key: self.$key.filter(|_| other.$key.is_none()),)+ }
            }
        }
    };
    (@methods $name:ident, [$($compute:ident)+] [$($layer:ident)+] [$($matmul:ident)+]) => {
        impl $name {
            fn over_matmul(&self, base: Setting) -> Setting {
                let Setting { compute, keys, .. } = base;
                let compute = ComputeConfig { $($compute: self.$compute.unwrap_or(compute.$compute),)+ ..compute };
                let out_dtype = self.out_dtype.or(base.out_dtype);
                Setting { compute, out_dtype, keys: StatedMatmulKeys { $($matmul: self.$matmul.or(keys.$matmul),)+ }, ..base }
            }

            pub(super) fn over_layer(&self, base: LayerKeys) -> LayerKeys {
                LayerKeys { $($layer: self.$layer.or(base.$layer),)+ }
            }

            /// The same table, stating the dtypes and compute config of `setting`.
            pub fn stating(self, Setting { w_dtype, compute, out_dtype, .. }: Setting) -> Self {
                Self { w_dtype: w_dtype.into(), out_dtype, $($compute: Some(compute.$compute),)+ ..self }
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
        /// The format to which attention's queries are cast, and so that of its result.
        q_dtype: DType,
        /// The format of a gated feed-forward's product.
        mul_dtype: DType,
        sdpa_fidelity: Fidelity,
        sdpa_fp32_acc: bool,
        q_chunk: usize,
        k_chunk: usize,
        exp_approx_mode: bool,
        sdpa_math_approx_mode: bool,
        norm_fidelity: Fidelity,
        norm_fp32_acc: bool,
        norm_math_approx_mode: bool,
        /// Where a stage's entry lies, and so the results that follow from it.
        activation_memory: Placement,
        /// A norm, an activation, a sum or a product works there, in these shards.
        x_memory: Placement,
        x_shard: ShardSpec,
        /// A norm takes the two terms of the sum before it.
        fused_residual: bool,
        /// A multiply applies the activation before it.
        mul_activation: bool,
        sdpa_grid: Grid,
        /// Attention joins its heads itself.
        output_concat_heads: bool,
        /// Where a rotary embedding's `cos` and `sin` lie.
        table_memory: Placement,
    }
    matmul {
        /// The activations are cast to this format first.
        a_dtype: DType,
        /// The activations are moved there first.
        a_memory: Placement,
        a_shard: ShardSpec,
        w_memory: Placement,
        out_memory: Placement,
        /// This takes the place of the activation that follows the matmul, if one does.
        fused_activation: Activation,
        math_approx_mode: bool,
        /// `nlp_create_qkv_heads` splits a lone Q, K or V, in place of a reshape and a permute.
        create_heads: bool,
    }
}

impl LayerKeys {
    pub fn set_norm(&self, compute: &mut ComputeConfig) {
        set(compute, self.norm_fidelity, self.norm_fp32_acc, self.norm_math_approx_mode);
    }

    pub fn set_attention(&self, call: &mut Sdpa) {
        set(&mut call.compute, self.sdpa_fidelity, self.sdpa_fp32_acc, self.sdpa_math_approx_mode);
        call.q_chunk = self.q_chunk.unwrap_or(call.q_chunk);
        call.k_chunk = self.k_chunk.unwrap_or(call.k_chunk);
        call.exp_approx_mode = self.exp_approx_mode.unwrap_or(call.exp_approx_mode);
        call.grid = self.sdpa_grid.or(call.grid);
    }

    /// Where the call works, if that is stated.
    pub fn call_memory(&self, op: &Op) -> Result<Option<Memory>> {
        if !takes_x_memory(op) {
            return Ok(None);
        }
        ensure!(
            self.x_memory.is_some_and(Placement::is_sharded) == self.x_shard.is_some(),
            "a sharded `x_memory` needs an `x_shard`, and no other takes one"
        );
        Ok(self.x_memory.map(|placement| Memory { placement, shard: self.x_shard }))
    }
}

fn set(
    own: &mut ComputeConfig,
    fidelity: Option<Fidelity>,
    fp32: Option<bool>,
    approx: Option<bool>,
) {
    own.fidelity = fidelity.unwrap_or(own.fidelity);
    own.fp32_acc = fp32.unwrap_or(own.fp32_acc);
    own.math_approx_mode = approx.unwrap_or(own.math_approx_mode);
}

impl Override {
    pub(super) fn covers(&self, site: &Site) -> bool {
        let Self { sites, blocks, projections, .. } = self;
        blocks.as_ref().is_none_or(|list| block_of(site).is_some_and(|own| list.0.contains(&own)))
            && projections
                .as_ref()
                .is_none_or(|list| list.iter().any(|own| own.pattern().matches(site)))
            && sites.as_ref().is_none_or(|list| list.iter().any(|own| own.matches(site)))
    }

    /// Makes it cover the projection at `site`, in `blocks` in place of the site's own.
    fn naming(self, site: &Site, blocks: Option<Blocks>) -> Self {
        let names: Vec<&str> = site.names().collect();
        if let [stage, projection] = names[..]
            && (blocks.is_some() || stage == projection)
            && let Ok(projection) = projection.parse()
        {
            return Self { blocks, projections: Some(vec![projection]), ..self };
        }
        Self { sites: Some(vec![in_any_block(site).into()]), blocks, ..self }
    }
}

/// The path with `*` for its block.
fn in_any_block(site: &Site) -> String {
    let names = site.names().map(|name| block_of(&Site::new(name)).map_or(name, |_| "*"));
    names.collect::<Vec<_>>().join(".")
}

impl Variant {
    /// bfp8 weights at HiFi2, which lie in the middle of what a plan chooses from.
    pub(super) fn middling(tuned: TuningScope) -> Self {
        Self { w_dtype: DType::Bfp8, tuned, ..Self::default() }
    }

    /// The setting of the matmul at `site`.
    pub fn setting(&self, site: &Site) -> Setting {
        let is_feed_forward = site.names().any(|name| ["ff1", "ff2"].contains(&name));
        let w_dtype = self.ff_dtype.filter(|_| is_feed_forward).unwrap_or(self.w_dtype);
        let apply = |base: Setting, change: &Override| {
            let (w_dtype, config) =
                (change.w_dtype.unwrap_or(base.w_dtype), change.config.or(base.config));
            change.over_matmul(Setting { w_dtype, config, ..base })
        };
        self.covering(site).fold(Setting { w_dtype, ..self.usual_setting() }, apply)
    }

    pub fn layer(&self, site: &Site) -> LayerKeys {
        let own = self.over_layer(LayerKeys::default());
        self.covering(site).fold(own, |keys, change| change.over_layer(keys))
    }

    fn covering(&self, site: &Site) -> impl Iterator<Item = &Override> {
        self.overrides.iter().filter(|change| change.covers(site))
    }

    fn usual_setting(&self) -> Setting {
        let compute = self.preset.unwrap_or(Preset::Hifi2Fp32).compute();
        let (w_dtype, keys) = (self.w_dtype, StatedMatmulKeys::default());
        self.over_matmul(Setting { w_dtype, compute, out_dtype: None, config: None, keys })
    }

    /// Returns the weights' dtype and the compute config, if all matmuls share them.
    pub fn uniform_precision(&self) -> Option<(DType, ComputeConfig)> {
        let is_uniform = self.overrides.is_empty() && self.ff_dtype.is_none();
        is_uniform.then_some((self.w_dtype, self.usual_setting().compute))
    }

    /// Adds overrides that give each projection its value, with one for all the blocks that share it.
    pub fn override_sites<T: Copy + Eq + std::hash::Hash>(
        &mut self,
        sites: impl IntoIterator<Item = (Site, T)>,
        change: impl Fn(T) -> Override,
    ) {
        for alike in grouped(sites, |(site, value)| (in_any_block(site), *value)) {
            let blocks: Option<_> = alike.iter().map(|(site, _)| block_of(site)).collect();
            self.overrides.push(change(alike[0].1).naming(&alike[0].0, blocks.map(Blocks)));
        }
    }

    /// The variant with these program configs written out, and no others tuned.
    pub fn with_configs(&self, configs: impl IntoIterator<Item = (Site, MatmulConfig)>) -> Self {
        let mut pinned = Self { tuned: TuningScope::Off, ..self.clone() };
        pinned.override_sites(configs, |own| Override { config: Some(own), ..Override::default() });
        pinned
    }

    /// The name with whatever could leave a folder percent-encoded.
    pub fn file_stem(&self) -> String {
        let encode = |c: char| match c {
            '/' | '\\' | '%' | '\0'..' ' => format!("%{:02X}", c as u8),
            _ => c.to_string(),
        };
        self.name.chars().map(encode).collect()
    }
}
