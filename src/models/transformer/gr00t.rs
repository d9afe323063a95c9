//! The transformers within GR00T. The sizes of N1.5's and N1.6's are in NVIDIA/Isaac-GR00T's source,
//! and not in a checkpoint's config.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::families::refuse_unless;
use super::names::IN_GR00T;
use super::{Family, Head, InputKind, Names, NormSite, Projection, RotaryTables, Transformer};
use crate::models::Config;
use crate::models::source::{N1_5, N1_6, N1_7};
use crate::named_enum;
use crate::tensor::files::Checkpoint;

pub(super) const POSITIONS: usize = 40_960;

named_enum! {
    pub enum Part as "part" {
        Vision = "vision",
        Llm = "llm",
        Dit = "dit",
    }
}

pub fn is_described_by(config: &Config) -> bool {
    config.model_type().to_lowercase().starts_with("gr00t")
}

/// A policy scales a frame's shorter side to this, and then each to the nearest whole token.
pub fn shortest_edge(config: &Config) -> Result<usize> {
    Ok(config.optional_size(&["shortest_image_edge"])?.unwrap_or(256))
}

pub fn part(config: &Config, part: Part, stored: Option<&Checkpoint>) -> Result<Transformer> {
    let release = config.model_type();
    let place = [N1_6, N1_7, N1_5].iter().position(|&own| own == release);
    let place = place.with_context(|| {
        format!("the backbone of model_type {release:?} is not modelled; those of N1.5, N1.6 and N1.7 are")
    })?;
    let mut transformer = match part {
        Part::Dit => bail!("the DiT is not a part of the backbone"),
        Part::Vision if release == N1_7 => qwen_tower(config).context("in `vision_config`")?,
        Part::Llm if release == N1_7 => qwen_llm(config).context("in `text_config`")?,
        _ => eagle_part(config, part, stored)?,
    };
    let Transformer { names, layers, .. } = &mut transformer;
    *names = match stored {
        Some(stored) => names.clone().among(&stored.names())?,
        None => names.clone().under(IN_GR00T[place][usize::from(part == Part::Llm)]),
    };
    if part == Part::Llm {
        // A checkpoint holds no more layers than it runs, and N1.7's two code bases differ in their default.
        let held = stored.filter(|_| release == N1_7).map(|stored| layers_in(stored, names).max(1));
        let usual = held.unwrap_or(if release == N1_5 { 12 } else { 16 });
        *layers =
            backbone_of(config).optional_size(&["select_layer"])?.unwrap_or(usual).min(*layers);
    }
    Ok(transformer)
}

fn backbone_of(config: &Config) -> Config {
    config.nested("backbone_cfg").unwrap_or_else(|| config.clone())
}

fn layers_in(stored: &Checkpoint, names: &Names) -> usize {
    let has =
        |&layer: &usize| stored.contains(&(names.projection(layer, Projection::Q) + ".weight"));
    (0..).take_while(has).count()
}

pub fn qwen_tower_config(config: &Config) -> Result<Config> {
    let own = config.nested("vision_config").context("`vision_config` is missing")?;
    Ok(own.as_class("qwen3_vl_vision"))
}

/// The tower's blocks are SigLIP's, with rotation.
fn qwen_tower(config: &Config) -> Result<Transformer> {
    let own = qwen_tower_config(config)?;
    let patch = own.size(&["patch_size"])?;
    let mut tower = Transformer::from_config(&Config::new(&json!({
        "model_type": "siglip_vision_model", "num_hidden_layers": own.size(&["depth"])?,
        "hidden_size": own.size(&["hidden_size"])?, "num_attention_heads": own.size(&["num_heads"])?,
        "intermediate_size": own.size(&["intermediate_size"])?, "num_channels": own.size(&["in_channels"])?,
        "hidden_act": own.get::<Value>(&["hidden_act"])?, "patch_size": patch, "image_size": patch,
    }))?)?;
    ensure!(
        tower.head_dim.is_multiple_of(4),
        "heads of {} cannot be rotated along two axes",
        tower.head_dim
    );
    if let InputKind::Patches(patches) = &mut tower.embedding {
        patches.position_grid = Some(own.size(&["num_position_embeddings"])?.isqrt());
    }
    let theta = RotaryTables::theta(&[&own.nested("rope_parameters").unwrap_or_default()])?;
    let unscaled = Config::new(&json!({ "rope_theta": theta }))?;
    let rotary = Some(RotaryTables::from_config(&unscaled, tower.head_dim, 1)?);
    Ok(Transformer { rotary, head: Head::Unnormed, names: Names::qwen_tower(), ..tower })
}

/// On text alone it is a Qwen3. GR00T takes its features before the last norm.
fn qwen_llm(config: &Config) -> Result<Transformer> {
    let mut keys = json!({ "rope_theta": 5e5, "max_position_embeddings": 128_000 });
    let stated: serde_json::Map<_, _> = config.get(&["text_config"])?.unwrap_or_default();
    stated.into_iter().for_each(|(key, value)| keys[key] = value);
    (keys["model_type"], keys["architectures"]) = (json!("qwen3"), json!(["Model"]));
    Ok(Transformer { head: Head::Unnormed, ..Transformer::from_config(&Config::new(&keys)?)? })
}

/// N1.7's self-attention between its LLM and its DiT. A config that leaves it out has none in NVIDIA's
/// code and the released one in LeRobot's, so the tensors decide.
pub fn adapter(
    config: &Config,
    prefix: &str,
    stored: Option<&Checkpoint>,
    width: usize,
) -> Result<Option<Transformer>> {
    const KEY: &str = "vl_self_attention_cfg";
    let names = Names::adapter(format!("{prefix}vl_self_attention."));
    let released =
        json!({ "num_layers": 4, "num_attention_heads": 32, "positional_embeddings": null });
    let own = match config.nested(KEY) {
        Some(own) if own.get::<usize>(&["num_layers"])?.unwrap_or(0) > 0 => own,
        None if stored.is_some_and(|stored| layers_in(stored, &names) > 0) => {
            Config::new(&released)?
        }
        _ => return Ok(None),
    };
    let read = |own: Config| {
        refuse_unless(&own, "positional_embeddings", Value::Null)?;
        refuse_unless(&own, "activation_fn", "gelu-approximate".into())?;
        let (heads, size) =
            (own.size(&["num_attention_heads"])?, own.size(&["attention_head_dim"])?);
        ensure!(
            heads * size == width,
            "{heads} heads of {size} are not the LLM's width of {width}"
        );
        let mut blocks = Transformer::from_config(&Config::new(&json!({
            "model_type": "siglip_vision_model", "num_hidden_layers": own.size(&["num_layers"])?,
            "hidden_size": width, "num_attention_heads": heads, "intermediate_size": 4 * width,
            "layer_norm_eps": 1e-5,
        }))?)?;
        blocks.biases.qkv = own.get(&["attention_bias"])?.unwrap_or(true);
        Ok(Some(Transformer { head: Head::Unnormed, names, ..blocks }))
    };
    read(own.as_class("DiT")).with_context(|| format!("in `{KEY}`"))
}

/// A size comes from the config if it is there, else from `stored`, else from the release.
fn eagle_part(config: &Config, part: Part, stored: Option<&Checkpoint>) -> Result<Transformer> {
    let (family, key, mut keys) = match part {
        Part::Vision => (
            Family::Siglip,
            "vision_config",
            json!({
                "model_type": "siglip_vision_model", "num_hidden_layers": 27, "hidden_size": 1152,
                "intermediate_size": 4304, "num_attention_heads": 16, "patch_size": 14,
                "num_patches": 256,
            }),
        ),
        _ => (
            Family::Qwen3,
            "text_config",
            json!({
                "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 2048,
                "intermediate_size": 6144, "num_attention_heads": 16, "num_key_value_heads": 8,
                "vocab_size": 151_680, "rope_theta": 1e6, "max_position_embeddings": POSITIONS,
            }),
        ),
    };
    let stated: Option<serde_json::Map<_, _>> = backbone_of(config).get(&[key])?;
    let measured = stored.map(|stored| stored_sizes(family, stored)).transpose()?;
    for (key, value) in measured.into_iter().flatten().chain(stated.into_iter().flatten()) {
        if key != "model_type" {
            keys[key] = value;
        }
    }
    // GR00T takes the last hidden state, whatever class the part was trained as.
    keys["architectures"] = json!(["Model"]);
    let own = Config::new(&keys)?;
    let mut transformer = Transformer::from_config(&own)?;

    if let (N1_6, InputKind::Patches(patches)) = (config.model_type(), &mut transformer.embedding) {
        refuse_unless(&own, "use_rope", false.into())?;
        refuse_unless(&own, "use_windows_attn", false.into())?;
        let frame = shortest_edge(config)?;
        patches.image =
            patches.patch.map(|patch| ((frame + patch) / (2 * patch)).max(1) * 2 * patch);
        patches.position_grid = Some(own.size(&["num_patches"])?.isqrt());
    }
    Ok(transformer)
}

/// Returns the sizes that a part's tensors show, under their keys in a config.
fn stored_sizes(family: Family, stored: &Checkpoint) -> Result<Vec<(String, Value)>> {
    let names = Names::usual(family).among(&stored.names())?;
    let size = |name: String, axis: usize| {
        let size = stored.shape(&name)?.get(axis).copied().filter(|&size| size > 0);
        size.with_context(|| format!("{name} is not a matrix"))
    };
    let weight = |layer, projection| names.projection(layer, projection) + ".weight";
    let mut sizes = vec![
        ("hidden_size", size(weight(0, Projection::Up), 1)?),
        ("intermediate_size", size(weight(0, Projection::Up), 0)?),
        ("num_hidden_layers", layers_in(stored, &names)),
    ];
    if family == Family::Siglip {
        sizes.push(("num_patches", size(names.positions(), 0)?));
    } else {
        let head_dim = size(names.norm(0, NormSite::Q) + ".weight", 0)?;
        sizes.extend([
            ("head_dim", head_dim),
            ("num_attention_heads", size(weight(0, Projection::Q), 0)? / head_dim),
            ("num_key_value_heads", size(weight(0, Projection::K), 0)? / head_dim),
            ("vocab_size", size(names.embedding() + ".weight", 0)?),
        ]);
    }
    Ok(sizes.into_iter().map(|(key, size)| (key.into(), size.into())).collect())
}
