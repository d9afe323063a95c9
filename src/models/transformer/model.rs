//! A transformer with its checkpoint. Tensors are read when they are asked for, and none is kept.

use anyhow::{Context, Result, ensure};

use super::families::positions;
use super::gr00t::{self, Part};
use super::{Family, Head, Names, Projection, Transformer};
use crate::models::Config;
use crate::tensor::files::Checkpoint;

pub struct Model {
    pub transformer: Transformer,
    pub checkpoint: Checkpoint,
    /// The longest sequence that a decoder's positions reach.
    pub(super) max_tokens: usize,
    /// What the user should know about how the model was read.
    pub notes: Vec<String>,
}

impl Transformer {
    /// `part` chooses one of GR00T's, whose sizes `stored` may show.
    pub fn of(config: &Config, part: Option<Part>, stored: Option<&Checkpoint>) -> Result<Self> {
        if gr00t::is_described_by(config) {
            let part = part.context("it is a GR00T model; choose --part vision, llm or dit")?;
            return gr00t::part(config, part, stored);
        }
        ensure!(
            part.is_none(),
            "--part is for GR00T, and its model_type is {:?}",
            config.model_type()
        );
        Self::from_config(config)
    }
}

impl Model {
    pub fn open(source: &str, config: &Config, part: Option<Part>) -> Result<Self> {
        let unusable = || format!("cannot use {source}");
        // A model that is refused is not downloaded first.
        Transformer::of(config, part, None).with_context(unusable)?;
        let checkpoint = Checkpoint::open(source)?;
        let mut transformer =
            Transformer::of(config, part, Some(&checkpoint)).with_context(unusable)?;
        transformer.names =
            Names::usual(transformer.family).among(&checkpoint.names()).with_context(unusable)?;

        let mut notes = Vec::new();
        let names = &transformer.names;
        let has = |module: String| checkpoint.contains(&format!("{module}.weight"));
        ensure!(
            !names.embeds_with_head() || part.is_some() || config.flag(&["tie_word_embeddings"])?,
            "{source} has no embed_tokens.weight, and its config does not set `tie_word_embeddings`"
        );
        if let Head::Lm { tied, .. } = &mut transformer.head {
            *tied &= !has(names.head());
        }
        if transformer.family == Family::Siglip && part.is_none() {
            notes.push("only SigLIP's vision tower is run, without its pooling head".into());
        }
        if part == Some(Part::Llm) {
            notes.push("GR00T's LLM is run on token ids alone, with no image among them".into());
        } else if has(names.projection(transformer.layers, Projection::Q)) {
            let layers = transformer.layers;
            notes.push(format!(
                "the checkpoint has more layers than the {layers} that its config runs"
            ));
        }
        let positions = if part.is_some() { gr00t::POSITIONS } else { positions(config)? };
        let max_tokens = transformer.rotary.as_ref().map_or(0, |rotary| rotary.reach(positions));
        Ok(Self { transformer, checkpoint, max_tokens, notes })
    }

    /// Tells these weights from any others, whatever has been read so far.
    pub fn fingerprint(&self) -> Result<String> {
        // The checkpoint hashes every tensor whose shape has been asked for.
        for name in self.checkpoint.names().iter().filter(|name| self.transformer.names.holds(name))
        {
            self.checkpoint.shape(name)?;
        }
        Ok(self.checkpoint.fingerprint())
    }
}
