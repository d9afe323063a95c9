//! GR00T's backbone, whose sizes are in NVIDIA/Isaac-GR00T's source and not in a checkpoint's config.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::families::refuse_unless;
use super::{Family, InputKind, Names, NormSite, Prefill, Projection, Projector, Transformer};
use crate::models::Config;
use crate::named_enum;
use crate::tensor::files::Checkpoint;

const N1_5: &str = "gr00t_n1_5";
const N1_6: &str = "Gr00tN1d6";
/// N1.6 scales a square frame to 256 pixels, and then to the nearest multiple of two patches.
const N1_6_FRAME: usize = 256;
const PATCHES_PER_TOKEN: usize = 4;
/// This counts a short instruction, and the chat template around it and the image.
const TEXT_TOKENS: usize = 35;

named_enum! {
    pub enum Part as "part" {
        Vision = "vision",
        Llm = "llm",
        Dit = "dit",
    }
}

/// One inference on one camera's frame runs these before its DiT.
pub struct Gr00t {
    pub vision: Prefill,
    pub projector: Projector,
    /// Its rows are also the DiT's context.
    pub llm: Prefill,
    pub denoising_steps: usize,
}

impl Gr00t {
    /// This source names the built-in N1.6.
    pub const BUILT_IN: &str = "gr00t-n1.6";
    pub(super) const POSITIONS: usize = 40_960;
    /// An inference also runs these, which no part describes.
    pub const LEFT_OUT: &[&str] = &[
        "image preprocessing and the patch and token embeddings",
        "the joining of neighbouring patches",
        "the tower's pooling head and the LM head, whose outputs GR00T discards",
        "the layer norm between the LLM and the DiT",
        "the state and action encoders and the action decoder",
    ];

    pub(super) fn built_in_config() -> Result<Config> {
        Config::new(&json!({ "model_type": N1_6, "action_horizon": 50 }))
    }

    /// Without `tokens`, the LLM gets the frame's tokens and a short instruction.
    pub fn of(config: &Config, stored: Option<&Checkpoint>, tokens: Option<usize>) -> Result<Self> {
        ensure!(config.model_type() == N1_6, "only N1.6 is timed as a whole; choose a --part");
        let vision = Self::part(config, Part::Vision, stored)?;
        let llm = Self::part(config, Part::Llm, stored)?;
        let patches = vision.image_rows().context("the tower reads no image")?;
        let projector = Projector {
            rows: patches / PATCHES_PER_TOKEN,
            inputs: PATCHES_PER_TOKEN * vision.width,
            width: llm.width,
        };
        let rows = tokens.unwrap_or(projector.rows + TEXT_TOKENS);
        Ok(Self {
            vision: Prefill::unloaded(vision, patches),
            projector,
            llm: Prefill::unloaded(llm, rows),
            denoising_steps: config.optional_size(&["num_inference_timesteps"])?.unwrap_or(4),
        })
    }

    pub fn is_described_by(config: &Config) -> bool {
        config.model_type().to_lowercase().starts_with("gr00t")
    }

    /// A size comes from the config if it is there, else from `stored`, else from the release.
    pub(super) fn part(
        config: &Config,
        part: Part,
        stored: Option<&Checkpoint>,
    ) -> Result<Transformer> {
        let release = config.model_type();
        ensure!(
            [N1_5, N1_6].contains(&release),
            "the backbone of model_type {release:?} is not modelled; those of N1.5 and N1.6 are"
        );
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
            Part::Llm => (
                Family::Qwen3,
                "text_config",
                json!({
                    "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 2048,
                    "intermediate_size": 6144, "num_attention_heads": 16, "num_key_value_heads": 8,
                    "vocab_size": 151_680, "rope_theta": 1e6, "max_position_embeddings": Self::POSITIONS,
                }),
            ),
            Part::Dit => bail!("the DiT is not a part of the backbone"),
        };
        let backbone = config.nested("backbone_cfg").unwrap_or_else(|| config.clone());
        let stated: Option<serde_json::Map<_, _>> = backbone.get(&[key])?;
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

        if part == Part::Llm {
            let usual = if release == N1_5 { 12 } else { 16 };
            transformer.layers =
                transformer.layers.min(backbone.optional_size(&["select_layer"])?.unwrap_or(usual));
        } else if let (N1_6, InputKind::Patches(patches)) = (release, &mut transformer.embedding) {
            refuse_unless(&own, "use_rope", false.into())?;
            refuse_unless(&own, "use_windows_attn", false.into())?;
            let frame = config.optional_size(&["shortest_image_edge"])?.unwrap_or(N1_6_FRAME);
            patches.image =
                patches.patch.map(|patch| ((frame + patch) / (2 * patch)).max(1) * 2 * patch);
            patches.position_grid = Some(own.size(&["num_patches"])?.isqrt());
        }
        Ok(transformer)
    }
}

/// Returns the sizes that a part's tensors show, under their keys in a config.
fn stored_sizes(family: Family, stored: &Checkpoint) -> Result<Vec<(String, Value)>> {
    let names = Names::find(family, &stored.names())?;
    let size = |name: String, axis: usize| {
        let size = stored.shape(&name)?.get(axis).copied().filter(|&size| size > 0);
        size.with_context(|| format!("{name} is not a matrix"))
    };
    let weight = |layer, projection| names.projection(layer, projection) + ".weight";
    let layers = (0..).take_while(|&layer| stored.contains(&weight(layer, Projection::Q))).count();
    let mut sizes = vec![
        ("hidden_size", size(weight(0, Projection::Up), 1)?),
        ("intermediate_size", size(weight(0, Projection::Up), 0)?),
        ("num_hidden_layers", layers),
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
