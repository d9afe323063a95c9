//! What a `config.json` says of a DiT. A key that it leaves out has the default of GR00T's class.

use anyhow::{Result, bail};
use serde_json::Value;

use super::architecture::Architecture;
use crate::models::Config;

const DIT_KEY: &str = "diffusion_model_cfg";
const POSITIONS: &str = "positional_embeddings";

pub(super) struct DitConfig {
    head: Config,
    dit: Config,
}

impl DitConfig {
    /// Returns `None` for a file that says nothing of a DiT.
    pub fn of(config: &Config) -> Option<Self> {
        // N1.5 nests the action head's settings; a bare DiT's config has no nesting at all.
        let early = config.nested("action_head_cfg");
        let head = match (early, config.model_type().to_lowercase()) {
            (Some(head), _) => head.as_class("FlowmatchingActionHead"),
            (_, name) if name.starts_with("gr00t_n1_5") => {
                config.as_class("FlowmatchingActionHead")
            }
            (_, name) if name.ends_with("n1d7") => config.as_class("Gr00tN1d7"),
            _ => config.as_class("Gr00tN1d6"),
        };
        let is_bare = config.states(&["num_layers", "num_attention_heads", "attention_head_dim"]);
        let dit = match (head.states(&[DIT_KEY]), is_bare) {
            (false, true) => config.clone(),
            (false, false) if !config.model_type().to_lowercase().contains("n1d") => return None,
            _ => head.nested(DIT_KEY)?,
        };
        Some(Self { head, dit: dit.as_class("DiT") })
    }

    pub fn architecture(&self) -> Result<Architecture> {
        let Self { head, dit } = self;
        // GR00T's source can build blocks that no release uses, and scoring them as the usual ones
        // would mislead.
        for (key, supported) in [
            ("norm_type", Value::from("ada_norm")),
            ("activation_fn", "gelu-approximate".into()),
            ("norm_elementwise_affine", false.into()),
        ] {
            if let Some(value) = dit.get::<Value>(&[key])?.filter(|value| *value != supported) {
                bail!("`{key}` is {value}; only {supported} is supported");
            }
        }
        let (heads, head_dim) =
            (dit.size(&["num_attention_heads"])?, dit.size(&["attention_head_dim"])?);
        let context = dit.optional_size(&["cross_attention_dim"])?;
        let context = context.or(head.optional_size(&["backbone_embedding_dim"])?);
        // diffusers names the class in the config of a DiT that was saved alone.
        let is_plain = dit.get::<String>(&["_class_name"])?.is_some_and(|class| class == "DiT");
        let alternates = head.flag(&["use_alternate_vl_dit"])? && !is_plain;
        let text_every = head.optional_size(&["attend_text_every_n_blocks"])?.unwrap_or(2);
        let future_tokens: usize = head.get(&["num_target_vision_tokens"])?.unwrap_or(0);
        // A null horizon is the class's, as one that is left out is.
        let horizon = head.optional_size(&["action_horizon"])?;
        let class = Config::default().as_class(head.model_type());
        let horizon = horizon.map_or_else(|| class.size(&["action_horizon"]), Ok)?;
        Ok(Architecture {
            blocks: dit.size(&["num_layers"])?,
            heads,
            head_dim,
            feed_forward: 4 * heads * head_dim,
            context_width: context.unwrap_or(Architecture::N1_6.context_width),
            output_width: dit.optional_size(&["output_dim"])?,
            interleaves_self_attention: dit.flag(&["interleave_self_attention"])?,
            attend_text_every_n_blocks: alternates.then_some(text_every),
            norm_eps: dit.get(&["norm_eps"])?.unwrap_or(Architecture::N1_6.norm_eps),
            // One state row comes before the actions.
            usual_rows: future_tokens.saturating_add(1 + horizon),
        })
    }

    /// Says so if each block adds positions to its input, as no release does.
    pub fn unmodelled_positions(&self) -> Result<Option<String>> {
        let why = match self.dit.states(&[POSITIONS]) {
            true => "",
            false => " by default; a model without them must state null",
        };
        let has_positions = self.dit.get::<Value>(&[POSITIONS])? == Some("sinusoidal".into());
        Ok(has_positions.then(|| {
            format!(
                "the DiT's positions are not modelled, and `{POSITIONS}` is \"sinusoidal\"{why}"
            )
        }))
    }
}
