//! GR00T's backbone, whose sizes are in NVIDIA/Isaac-GR00T's source and not in a checkpoint's config.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::families::refuse_unless;
use super::{Embedding, Family, Names, NormSite, Projection, Transformer};
use crate::models::Config;
use crate::named_enum;
use crate::tensor::files::Checkpoint;

const N1_5: &str = "gr00t_n1_5";
const N1_6: &str = "Gr00tN1d6";
/// N1.6 scales a square frame to 256 pixels, and then to the nearest multiple of two patches.
const N1_6_FRAME: usize = 256;

named_enum! {
    pub(crate) enum Part as "part" {
        Vision = "vision",
        Llm = "llm",
        Dit = "dit",
    }
}

/// What one inference runs before its DiT, and how often it then runs that.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Gr00t {
    pub vision: Transformer,
    pub projector: Projector,
    pub llm: Transformer,
    pub cameras: usize,
    /// This counts the instruction and the chat template around it and the images.
    pub text_tokens: usize,
    pub denoising_steps: usize,
}

/// It joins neighbouring patches into a token, and applies a layer norm, a linear layer, the exact
/// GELU and a second linear layer. Both linear layers have a bias and `width` outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Projector {
    pub patches_per_token: usize,
    pub inputs: usize,
    pub width: usize,
}

impl Gr00t {
    /// The source that names the built-in N1.6.
    pub const BUILT_IN: &str = "gr00t-n1.6";
    /// An inference also runs these, which no part describes.
    pub const LEFT_OUT: &[&str] = &[
        "image preprocessing and the patch and token embeddings",
        "the tower's pooling head and the LM head, whose outputs GR00T discards",
        "the layer norm between the LLM and the DiT",
        "the state and action encoders and the action decoder",
    ];

    /// N1.6 with one square camera and a short instruction.
    pub fn n1_6() -> Result<Self> {
        let config = Config::new(&json!({ "model_type": N1_6 }))?;
        let (vision, llm) =
            (Self::part(&config, Part::Vision, None)?, Self::part(&config, Part::Llm, None)?);
        let projector =
            Projector { patches_per_token: 4, inputs: 4 * vision.width, width: llm.width };
        Ok(Self { vision, projector, llm, cameras: 1, text_tokens: 35, denoising_steps: 4 })
    }

    /// The tower's rows for one camera.
    pub fn patches(&self) -> usize {
        match self.vision.embedding {
            Embedding::Patches(patches) => patches.tokens(),
            Embedding::Tokens { .. } => 0,
        }
    }

    /// The projector's rows for all cameras.
    pub fn image_tokens(&self) -> usize {
        self.cameras * self.patches() / self.projector.patches_per_token
    }

    /// The LLM's rows, which are also the DiT's context.
    pub fn tokens(&self) -> usize {
        self.image_tokens() + self.text_tokens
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
                    "vocab_size": 151_680, "rope_theta": 1e6, "max_position_embeddings": 40_960,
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
        } else if let (N1_6, Embedding::Patches(patches)) = (release, &mut transformer.embedding) {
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
