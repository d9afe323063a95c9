//! The config that a source names. GR00T's may be spread over several files, or be built in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::config::Config;
use crate::names;
use crate::tensor::files::{Checkpoint, Place, model_config};

pub const N1_5: &str = "gr00t_n1_5";
pub const N1_6: &str = "Gr00tN1d6";
pub const N1_7: &str = "Gr00tN1d7";
/// A config names under this key a model that is not on this machine, and whose sizes it assumes.
pub const ASSUMED: &str = "assumed_sizes_of";

/// Whether the source names a released GR00T, and no file.
pub fn is_built_in(source: &str) -> bool {
    built_in(source).is_some()
}

fn built_in(source: &str) -> Option<Value> {
    let is = |name| names::same(source, name) && !Path::new(source).exists();
    let n1_6 = || json!({ "model_type": N1_6, "action_horizon": 50, "max_state_dim": 128, "max_action_dim": 128 });
    is("gr00t-n1.6").then(n1_6).or(is("gr00t-n1.7").then(released_n1_7))
}

fn released_n1_7() -> Value {
    let heads = |layers: usize, size: usize| {
        json!({
            "num_layers": layers, "num_attention_heads": 32, "attention_head_dim": size,
            "positional_embeddings": null, "output_dim": 1024, "interleave_self_attention": true,
        })
    };
    json!({
        "model_type": N1_7, "select_layer": 16,
        "diffusion_model_cfg": heads(32, 48), "vl_self_attention_cfg": heads(4, 64),
    })
}

/// Cosmos-Reason2-2B, whose repository is gated.
fn released_backbone() -> Value {
    json!({
        "image_token_id": 151_655,
        "vision_config": {
            "depth": 24, "hidden_size": 1024, "intermediate_size": 4096,
            "deepstack_visual_indexes": [5, 11, 17],
        },
        "text_config": {
            "num_hidden_layers": 28, "hidden_size": 2048, "intermediate_size": 6144,
            "num_attention_heads": 16, "num_key_value_heads": 8, "rope_theta": 5e6,
            "max_position_embeddings": 262_144,
        },
    })
}

/// Reads the config of a folder, a Hugging Face id or a file. A checkpoint file has it alongside.
pub fn config_of(source: &str) -> Result<Config> {
    let (path, name) = (Path::new(source), source.to_lowercase());
    let is_checkpoint =
        path.is_file() && (!name.ends_with(".json") || name.ends_with("index.json"));
    let json = match built_in(source) {
        Some(json) => json,
        None if is_checkpoint => {
            model_config(&path.with_file_name("config.json").to_string_lossy())?
        }
        None => model_config(source)?,
    };
    completed(json, source).with_context(|| format!("cannot use the config of {source}"))
}

/// The weights of a GR00T that is only timed, if they are on this machine. Its config lacks most
/// sizes, and they show those for free.
pub fn local_weights(source: &str) -> Option<Checkpoint> {
    let warn = |error: &_| {
        log::warn!("{error:#}; the released sizes stand in for those that the config lacks")
    };
    Path::new(source).is_dir().then(|| Checkpoint::open(source).inspect_err(warn).ok())?
}

/// Takes in the configs that a GR00T's refers to: that of the model which LeRobot fine-tuned, and that
/// of the backbone. Neither is ever downloaded.
pub fn completed(mut json: Value, source: &str) -> Result<Config> {
    let mut folder = match Path::new(source).exists().then(|| Place::of(source)).transpose()? {
        Some(Place::Folder { folder, .. }) => folder,
        _ => PathBuf::new(),
    };
    let base = json["base_model_path"].as_str().unwrap_or("nvidia/GR00T-N1.7-3B").to_owned();
    let is_n1_5 = json["tokenizer_assets_repo"].is_string() || base.contains("N1.5");
    if json["type"] == "groot" && json["model_type"].is_null() && !is_n1_5 {
        let steps = json["num_inference_timesteps"].take();
        json = released_n1_7();
        json[ASSUMED] = base.as_str().into();
        if let Some((own, config)) = local_config(&folder, &base)? {
            (folder, json) = (own, config);
        }
        if !steps.is_null() {
            json["num_inference_timesteps"] = steps;
        }
    }
    let usual = match json["model_type"].as_str() {
        Some(N1_6) => "nvidia/Eagle-Block2A-2B-v2",
        Some(N1_7) => "nvidia/Cosmos-Reason2-2B",
        _ => return Config::new(&json),
    };
    let name = json["model_name"].as_str().unwrap_or(usual).to_owned();
    let backbone = match local_config(&folder, &name)? {
        Some((_, config)) => config,
        None if json["model_type"] == N1_7 && json["text_config"].is_null() => {
            json[ASSUMED] = json.get(ASSUMED).cloned().unwrap_or(name.into());
            released_backbone()
        }
        None => Value::Null,
    };
    for key in
        ["vision_config", "text_config", "image_token_id", "image_token_index", "downsample_ratio"]
    {
        if let (Value::Null, Some(value)) = (&json[key], backbone.get(key)) {
            json[key] = value.clone();
        }
    }
    Config::new(&json)
}

/// Finds a model's folder within `folder`, or as the working directory sees it.
fn local_config(folder: &Path, name: &str) -> Result<Option<(PathBuf, Value)>> {
    let mut places = [folder.join(name), name.into()].into_iter();
    let found = places.find(|place| place.join("config.json").is_file());
    let read = |place: PathBuf| {
        let json = model_config(&place.join("config.json").to_string_lossy())?;
        Config::new(&json)
            .with_context(|| format!("cannot use the config in {}", place.display()))?;
        Ok((place, json))
    };
    found.map(read).transpose()
}
