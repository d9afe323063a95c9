//! A DiT's sizes and attention schedule, from its `config.json` and its tensors' shapes.

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::graph::{MAX_BLOCKS, Projection, Stage};
use crate::hardware::{TILE, tiles};
use crate::models::Config;
use crate::named_enum;

/// The largest width, feed-forward size, context width or output size. GR00T's largest is 6144.
const MAX_FEATURES: usize = 1 << 15;
/// The most action rows or context tokens. GR00T has 51 and a few hundred.
pub const MAX_TOKENS: usize = 4096;
const DIT_KEY: &str = "diffusion_model_cfg";

named_enum! {
    /// The keys that a block's attention sees.
    pub enum Attends as "attention" {
        Itself = "self",
        Text = "text",
        Image = "image",
        Context = "context",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, serde::Deserialize)]
pub struct Architecture {
    pub blocks: usize,
    pub heads: usize,
    pub head_dim: usize,
    pub feed_forward: usize,
    pub context_width: usize,
    /// `None` without the output head.
    pub output_width: Option<usize>,
    /// Whether odd blocks attend to themselves.
    pub interleaves_self_attention: bool,
    /// `None` where cross-attention has no mask.
    pub attend_text_every_n_blocks: Option<usize>,
    /// The epsilon of the layer norm before the feed-forward.
    pub norm_eps: f64,
    /// How many rows made-up inputs get.
    #[serde(skip)]
    pub usual_rows: usize,
}

impl Architecture {
    pub const N1_6: Self = Self {
        blocks: 32,
        heads: 32,
        head_dim: 48,
        feed_forward: 6144,
        context_width: 2048,
        output_width: Some(1024),
        interleaves_self_attention: true,
        attend_text_every_n_blocks: Some(2),
        norm_eps: 1e-5,
        usual_rows: 51,
    };

    /// Takes from `config` all that shapes cannot tell; what it omits is as in N1.6.
    /// `width` is the size of the tensors' hidden state.
    pub(super) fn from_config(config: &Config, width: usize) -> Result<Self> {
        // N1.5 nests the action head's settings; a bare DiT's config has no nesting at all.
        let nested_head = config.nested("action_head_cfg");
        let head = nested_head.as_ref().unwrap_or(config);
        let nested_dit = head.nested(DIT_KEY).filter(|_| head.states(&[DIT_KEY]));
        let dit = nested_dit.as_ref().unwrap_or(head);
        let size = |config: &Config, key| config.optional_size(&[key]);
        refuse_other_designs(dit)?;

        let (heads, head_dim) =
            match (size(dit, "num_attention_heads")?, size(dit, "attention_head_dim")?) {
                (Some(heads), Some(head_dim)) => (heads, head_dim),
                (Some(heads), None) => (heads, width / heads),
                (None, head_dim) => {
                    let head_dim = head_dim.unwrap_or(Self::N1_6.head_dim);
                    (width / head_dim, head_dim)
                }
            };
        ensure!(
            heads * head_dim == width,
            "the tensors are {width} wide, which is not {heads} heads of {head_dim}; \
             `num_attention_heads` and `attention_head_dim` must say how they are split"
        );

        let model_type = config.model_type().to_lowercase();
        let is_early = nested_head.is_some() || model_type.starts_with("gr00t_n1_5");
        let alternates = head.get(&["use_alternate_vl_dit"])?.unwrap_or(!is_early);
        let text_every = size(head, "attend_text_every_n_blocks")?.unwrap_or(2);
        let usual_horizon = if model_type.ends_with("n1d7") { 40 } else { 50 };
        let horizon = size(head, "action_horizon")?.unwrap_or(usual_horizon);
        let future_tokens: usize = head.get(&["num_target_vision_tokens"])?.unwrap_or(0);
        Ok(Self {
            blocks: size(dit, "num_layers")?.unwrap_or(0),
            heads,
            head_dim,
            interleaves_self_attention: dit.get(&["interleave_self_attention"])?.unwrap_or(true),
            attend_text_every_n_blocks: alternates.then_some(text_every),
            norm_eps: dit.get(&["norm_eps"])?.unwrap_or(Self::N1_6.norm_eps),
            // One state row comes before the actions.
            usual_rows: future_tokens.saturating_add(1 + horizon),
            ..Self::N1_6
        })
    }

    pub(super) fn check_limits(&self) -> Result<()> {
        for (name, size, limit) in [
            ("number of blocks", self.blocks, MAX_BLOCKS),
            ("width, with heads padded to whole tiles,", self.padded_width(), MAX_FEATURES),
            ("feed-forward size", self.feed_forward, MAX_FEATURES),
            ("context width", self.context_width, MAX_FEATURES),
            ("output width", self.output_width.unwrap_or(1), MAX_FEATURES),
            ("number of rows", self.usual_rows, MAX_TOKENS),
        ] {
            ensure!(
                (1..=limit).contains(&size),
                "the {name} is {size}; it must be from 1 to {limit}"
            );
        }
        Ok(())
    }

    pub fn width(&self) -> usize {
        self.heads * self.head_dim
    }

    pub fn padded_head_dim(&self) -> usize {
        tiles(self.head_dim) * TILE
    }

    /// The width of all heads on the device.
    pub fn padded_width(&self) -> usize {
        self.heads * self.padded_head_dim()
    }

    pub fn attends(&self, block: usize) -> Attends {
        match self.attend_text_every_n_blocks {
            _ if self.interleaves_self_attention && block % 2 == 1 => Attends::Itself,
            Some(every) if block.is_multiple_of(2 * every) => Attends::Text,
            Some(_) => Attends::Image,
            None => Attends::Context,
        }
    }

    pub fn is_cross(&self, stage: Stage) -> bool {
        matches!(stage, Stage::Block(block) if self.attends(block) != Attends::Itself)
    }

    /// Whether a matmul reads the context, and so runs once for all denoising steps.
    pub fn is_hoisted(&self, stage: Stage, projection: Projection) -> bool {
        self.is_cross(stage) && matches!(projection, Projection::K | Projection::V)
    }

    /// A projection's `[out, in]` in the checkpoint.
    pub fn shape(&self, stage: Stage, projection: Projection) -> [usize; 2] {
        let width = self.width();
        match projection {
            _ if self.is_hoisted(stage, projection) => [width, self.context_width],
            Projection::Q | Projection::K | Projection::V | Projection::Out => [width, width],
            Projection::Qkv => [3 * width, width],
            Projection::Ff1 => [self.feed_forward, width],
            Projection::Ff2 => [width, self.feed_forward],
            Projection::Head => [self.output_width.unwrap_or(0), width],
        }
    }

    /// A stage's key in reports, such as `block0_cross`.
    pub fn key(&self, stage: Stage) -> String {
        match stage {
            Stage::Head => stage.to_string(),
            _ if self.is_cross(stage) => format!("{stage}_cross"),
            _ => format!("{stage}_self"),
        }
    }
}

/// GR00T's source can build blocks that no release uses; scoring them as the usual ones would mislead.
fn refuse_other_designs(dit: &Config) -> Result<()> {
    for (key, supported) in [
        ("norm_type", Value::from("ada_norm")),
        ("activation_fn", "gelu-approximate".into()),
        ("norm_elementwise_affine", false.into()),
        ("positional_embeddings", Value::Null),
    ] {
        if let Some(value) = dit.get::<Value>(&[key])?.filter(|value| *value != supported) {
            bail!("`{key}` is {value}; only {supported} is supported");
        }
    }
    Ok(())
}
