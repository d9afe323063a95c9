//! Where each family's checkpoints keep their tensors. A module's tensors add `.weight` and `.bias`.

use anyhow::{Context, Result};

use crate::models::prefix::choose_prefix;
use crate::named_enum;

named_enum! {
    pub enum Family as "model_type" {
        Llama = "llama",
        Qwen2 = "qwen2",
        Qwen3 = "qwen3",
        Vit = "vit",
        Siglip = "siglip" | "siglip_vision_model",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Projection {
    Q,
    K,
    V,
    Out,
    Gate,
    Up,
    Down,
}

/// One of a layer's norms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormSite {
    Attention,
    FeedForward,
    Q,
    K,
}

#[derive(Debug, PartialEq)]
struct Style {
    layers: &'static str,
    /// These follow the order of `Projection`.
    projections: [&'static str; 7],
    /// These follow the order of `NormSite`.
    norms: [&'static str; 4],
    last_norm: &'static str,
    embedding: &'static str,
    positions: &'static str,
    /// It lies beside the body's prefix, and not within it.
    head: &'static str,
}

const DECODER: Style = Style {
    layers: "layers",
    projections: [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ],
    norms: ["input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"],
    last_norm: "norm",
    embedding: "embed_tokens",
    positions: "",
    head: "lm_head",
};
/// A tied weight may be saved under the head's name alone.
const DECODER_TIED: Style = Style { embedding: "", ..DECODER };
const VIT: Style = Style {
    layers: "encoder.layer",
    projections: [
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
        "attention.output.dense",
        "",
        "intermediate.dense",
        "output.dense",
    ],
    norms: ["layernorm_before", "layernorm_after", "", ""],
    last_norm: "layernorm",
    embedding: "embeddings.patch_embeddings.projection",
    positions: "embeddings.position_embeddings",
    head: "classifier",
};
/// Transformers 5 has these names in memory, and so in a saved state dict.
const VIT_5: Style = Style {
    layers: "layers",
    projections: [
        "attention.q_proj",
        "attention.k_proj",
        "attention.v_proj",
        "attention.o_proj",
        "",
        "mlp.fc1",
        "mlp.fc2",
    ],
    ..VIT
};
const SIGLIP: Style = Style {
    layers: "encoder.layers",
    projections: [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.out_proj",
        "",
        "mlp.fc1",
        "mlp.fc2",
    ],
    norms: ["layer_norm1", "layer_norm2", "", ""],
    last_norm: "post_layernorm",
    embedding: "embeddings.patch_embedding",
    positions: "embeddings.position_embedding.weight",
    head: "",
};

const QWEN_TOWER: Style = Style {
    layers: "blocks",
    projections: [
        "attn.qkv",
        "attn.qkv",
        "attn.qkv",
        "attn.proj",
        "",
        "mlp.linear_fc1",
        "mlp.linear_fc2",
    ],
    norms: ["norm1", "norm2", "", ""],
    last_norm: "",
    embedding: "patch_embed.proj",
    positions: "pos_embed.weight",
    head: "",
};
/// GR00T N1.7's blocks between its LLM and its DiT.
const ADAPTER: Style = Style {
    layers: "transformer_blocks",
    projections: [
        "attn1.to_q",
        "attn1.to_k",
        "attn1.to_v",
        "attn1.to_out.0",
        "",
        "ff.net.0.proj",
        "ff.net.2",
    ],
    norms: ["norm1", "norm3", "", ""],
    ..QWEN_TOWER
};

/// Where GR00T N1.6, N1.7 and N1.5 keep their towers and their LLMs.
pub(super) const IN_GR00T: [[&str; 2]; 3] = [
    ["backbone.model.vision_model.vision_model.", "backbone.model.language_model.model."],
    ["backbone.model.model.visual.", "backbone.model.model.language_model."],
    [
        "backbone.eagle_model.vision_model.vision_model.",
        "backbone.eagle_model.language_model.model.",
    ],
];

#[derive(Debug, Clone, PartialEq)]
pub struct Names {
    style: &'static Style,
    /// It is empty or ends with a dot.
    prefix: String,
}

impl Names {
    pub(super) fn usual(family: Family) -> Self {
        let (style, prefix) = match family {
            Family::Vit => (&VIT, "vit."),
            Family::Siglip => (&SIGLIP, "vision_model."),
            _ => (&DECODER, "model."),
        };
        Self { style, prefix: prefix.into() }
    }

    pub(super) fn qwen_tower() -> Self {
        Self { style: &QWEN_TOWER, prefix: "visual.".into() }
    }

    pub(super) fn adapter(prefix: String) -> Self {
        Self { style: &ADAPTER, prefix }
    }

    pub(super) fn under(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Takes the prefix from a checkpoint's tensors, since it depends on the class that was saved.
    pub(super) fn among(self, tensors: &[String]) -> Result<Self> {
        let Self { style, prefix: usual } = self;
        let anchor = match *style == DECODER {
            true => format!("{}.0.{}.weight", style.layers, style.norms[0]),
            false => format!("{}.weight", style.embedding),
        };
        let found = tensors.iter().filter_map(|name| name.strip_suffix(&anchor));
        let prefix = choose_prefix(found, &[&[&*usual, ""][..], IN_GR00T.as_flattened()].concat())?;
        let prefix = prefix.with_context(|| format!("no tensor's name ends with {anchor}"))?;
        let [own, vit_5, tied] =
            [style, &VIT_5, &DECODER_TIED].map(|style| Self { style, prefix: prefix.into() });
        let has = |module: String| tensors.contains(&(module + ".weight"));
        Ok(match () {
            _ if *style == VIT && has(vit_5.projection(0, Projection::Q)) => vit_5,
            _ if !has(own.embedding()) && has(own.head()) => tied,
            _ => own,
        })
    }

    /// Whether a tensor belongs to this transformer or its head.
    pub(super) fn holds(&self, tensor: &str) -> bool {
        tensor.starts_with(&self.prefix) || tensor.starts_with(&(self.head() + "."))
    }

    fn in_layer(&self, layer: usize, module: &str) -> String {
        format!("{}{}.{layer}.{module}", self.prefix, self.style.layers)
    }

    pub fn projection(&self, layer: usize, projection: Projection) -> String {
        self.in_layer(layer, self.style.projections[projection as usize])
    }

    pub fn norm(&self, layer: usize, site: NormSite) -> String {
        self.in_layer(layer, self.style.norms[site as usize])
    }

    pub fn last_norm(&self) -> String {
        self.prefix.clone() + self.style.last_norm
    }

    /// The module that embeds tokens or patches.
    pub fn embedding(&self) -> String {
        if self.embeds_with_head() {
            self.head()
        } else {
            self.prefix.clone() + self.style.embedding
        }
    }

    /// Whether the checkpoint has a head but no embedding of its own.
    pub(super) fn embeds_with_head(&self) -> bool {
        *self.style == DECODER_TIED
    }

    /// This is a tensor's whole name.
    pub fn positions(&self) -> String {
        self.prefix.clone() + self.style.positions
    }

    /// This is a tensor's whole name.
    pub fn class_token(&self) -> String {
        self.prefix.clone() + "embeddings.cls_token"
    }

    pub fn head(&self) -> String {
        // Qwen3-VL's LLM lies one level further in than a plain one.
        let body = self.prefix.strip_suffix(".model.language_model.").map(|outer| outer.len() + 1);
        let outer =
            body.or(self.prefix.trim_end_matches('.').rfind('.').map(|dot| dot + 1)).unwrap_or(0);
        self.prefix[..outer].to_owned() + self.style.head
    }
}
