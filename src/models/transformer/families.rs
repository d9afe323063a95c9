//! Each family's `config.json`, as transformers 4 and 5 save it, reduced to a `Transformer`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Biases, Family, Head, HiddenAct, InputKind, Names, NormKind, Patches, RotaryTables, Transformer,
};
use crate::hardware::MAX_DIMENSION;
use crate::models::Config;

const MAX_LAYERS: usize = 1024;

/// An image's or a patch's size, as one side or as a height and a width.
#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be a side, or a height and a width")]
pub(super) enum Sides {
    Square(usize),
    Pair([usize; 2]),
    Named { height: usize, width: usize },
}

impl Sides {
    pub fn read(config: &Config, key: &str, usual: [usize; 2]) -> Result<[usize; 2]> {
        let sides = config.get(&[key])?.map_or(usual, |sides| match sides {
            Self::Square(side) => [side; 2],
            Self::Pair([height, width]) | Self::Named { height, width } => [height, width],
        });
        let is_sane = sides.iter().all(|side| (1..=1 << 13).contains(side));
        ensure!(is_sane, "`{key}` is {sides:?}; each side must be from 1 to 8192");
        Ok(sides)
    }
}

impl Transformer {
    /// Tensors get the names that the config's class usually saves.
    pub fn from_config(config: &Config) -> Result<Self> {
        let model_type = config.model_type();
        if let (true, Some(policy)) = (model_type.is_empty(), config.get::<String>(&["type"])?) {
            bail!(
                "it is a LeRobot policy of type {policy:?}; of those, only GR00T N1.7 is modelled"
            );
        }
        ensure!(!model_type.is_empty(), "it has no `model_type`");
        let family = model_type.parse().map_err(|_| {
            anyhow!("model_type {model_type:?} is not supported; Llama, Qwen2, Qwen3, ViT, SigLIP and GR00T are")
        })?;
        refuse_unless(config, "quantization_config", Value::Null)?;
        refuse_unless(config, "quantization", Value::Null)?;
        let has_head = has_head(config, family)?;
        let described = match family {
            Family::Llama | Family::Qwen2 | Family::Qwen3 => decoder(config, family, has_head),
            Family::Vit | Family::Siglip => match config.nested("vision_config") {
                Some(tower) => encoder(&tower, family, has_head).context("in `vision_config`"),
                None => encoder(config, family, has_head),
            },
        }?;
        let Self { layers, heads, kv_heads, .. } = described;
        ensure!(layers <= MAX_LAYERS, "it has {layers} layers; the limit is {MAX_LAYERS}");
        ensure!(
            heads % kv_heads == 0,
            "{kv_heads} key and value heads do not divide {heads} heads"
        );
        ensure!(described.norm_eps >= 0.0, "the norms' epsilon is negative");
        Ok(described)
    }
}

/// A config that names no class has a head only if it is a decoder's.
fn has_head(config: &Config, family: Family) -> Result<bool> {
    let head = match family {
        Family::Vit => "ForImageClassification",
        Family::Siglip => "Model",
        _ => "ForCausalLM",
    };
    let classes: Vec<String> = config.get(&["architectures"])?.unwrap_or_default();
    match classes.first() {
        None => Ok(head == "ForCausalLM"),
        Some(class) if class.ends_with("Model") => Ok(false),
        Some(class) if class.ends_with(head) => Ok(true),
        Some(class) => bail!("the head of {class} (in `architectures`) is not modelled"),
    }
}

/// Returns what all families read in the same way, with an encoder's design.
fn common(config: &Config, family: Family, activation: HiddenAct) -> Result<Transformer> {
    let (width, heads) = (config.size(&["hidden_size"])?, config.size(&["num_attention_heads"])?);
    let head_dim = config.optional_size(&["head_dim"])?.unwrap_or(width / heads);
    ensure!(head_dim > 0, "{heads} heads are too many for a width of {width}");
    Ok(Transformer {
        family,
        layers: config.size(&["num_hidden_layers"])?,
        width,
        heads,
        kv_heads: heads,
        head_dim,
        feed_forward: config.size(&["intermediate_size"])?,
        norm: NormKind::Layer,
        norm_eps: 0.0,
        activation: config.get(&["hidden_act"])?.unwrap_or(activation),
        gated: false,
        biases: Biases { qkv: true, out: true, feed_forward: true },
        qk_norm: false,
        causal: false,
        rotary: None,
        sliding_window: None,
        embedding: InputKind::Tokens { vocabulary: 0 },
        head: Head::None,
        names: Names::usual(family),
    })
}

fn decoder(config: &Config, family: Family, has_head: bool) -> Result<Transformer> {
    refuse_unless(config, "is_causal", true.into())?;
    refuse_unless(config, "rope_interleaved", false.into())?;
    refuse_unless(config, "dual_chunk_attention_config", Value::Null)?;
    let common = common(config, family, HiddenAct::Silu)?;
    let attention_bias = config.flag(&["attention_bias"])?;
    let vocabulary = config.size(&["vocab_size"])?;
    let tied = config.flag(&["tie_word_embeddings"])?;
    let is_llama = family == Family::Llama;
    Ok(Transformer {
        kv_heads: config.optional_size(&["num_key_value_heads"])?.unwrap_or(common.heads),
        norm: NormKind::Rms,
        norm_eps: config.get(&["rms_norm_eps"])?.unwrap_or(1e-6),
        gated: true,
        biases: Biases {
            qkv: family == Family::Qwen2 || attention_bias,
            out: family != Family::Qwen2 && attention_bias,
            feed_forward: is_llama && config.flag(&["mlp_bias"])?,
        },
        qk_norm: family == Family::Qwen3,
        causal: true,
        rotary: Some(RotaryTables::from_config(config, common.head_dim, positions(config)?)?),
        sliding_window: if is_llama { None } else { sliding_window(config, common.layers)? },
        embedding: InputKind::Tokens { vocabulary },
        head: if has_head { Head::Lm { vocabulary, tied } } else { Head::None },
        ..common
    })
}

pub(super) fn positions(config: &Config) -> Result<usize> {
    let usual = if config.model_type() == "llama" { 2048 } else { 32768 };
    Ok(config.get(&["max_position_embeddings"])?.unwrap_or(usual))
}

/// Qwen's configs state a window even when no layer uses it.
fn sliding_window(config: &Config, layers: usize) -> Result<Option<usize>> {
    let slides = match config.get::<Vec<String>>(&["layer_types"])? {
        Some(types) => {
            let is_known =
                |kind: &&String| ["full_attention", "sliding_attention"].contains(&kind.as_str());
            if let Some(kind) = types.iter().find(|kind| !is_known(kind)) {
                bail!("`layer_types` has {kind:?}, which is not modelled");
            }
            types.iter().any(|kind| kind == "sliding_attention")
        }
        None => config.get(&["max_window_layers"])?.unwrap_or(28) < layers,
    };
    let is_used = slides && config.flag(&["use_sliding_window"])?;
    if is_used { config.optional_size(&["sliding_window"]) } else { Ok(None) }
}

fn encoder(config: &Config, family: Family, has_head: bool) -> Result<Transformer> {
    let is_vit = family == Family::Vit;
    let (activation, eps) =
        if is_vit { (HiddenAct::Gelu, 1e-12) } else { (HiddenAct::GeluTanh, 1e-6) };
    let common = common(config, family, activation)?;
    let patches = Patches {
        image: Sides::read(config, "image_size", [224; 2])?,
        patch: Sides::read(config, "patch_size", [16; 2])?,
        channels: config.optional_size(&["num_channels"])?.unwrap_or(3),
        class_token: is_vit,
        position_grid: None,
    };
    ensure!(!patches.grid(patches.image).contains(&0), "`patch_size` is larger than `image_size`");
    let labels = config.get::<Map<String, Value>>(&["id2label"])?.map(|labels| labels.len());
    let classes = config.get(&["num_labels"])?.or(labels).unwrap_or(2);
    ensure!(classes <= MAX_DIMENSION, "`num_labels` is {classes}; the limit is {MAX_DIMENSION}");
    let qkv = !is_vit || config.get(&["qkv_bias"])?.unwrap_or(true);
    Ok(Transformer {
        norm_eps: config.get(&["layer_norm_eps"])?.unwrap_or(eps),
        biases: Biases { qkv, ..common.biases },
        embedding: InputKind::Patches(patches),
        head: if has_head && classes > 0 { Head::Classifier { classes } } else { Head::None },
        ..common
    })
}

/// Refuses a setting that has any value but the one that is modelled.
pub(super) fn refuse_unless(config: &Config, key: &str, modelled: Value) -> Result<()> {
    match config.get::<Value>(&[key])? {
        Some(Value::Object(_)) => bail!("`{key}` is set, which is not modelled"),
        Some(value) if value != modelled => bail!("`{key}` is {value}, which is not modelled"),
        _ => Ok(()),
    }
}
