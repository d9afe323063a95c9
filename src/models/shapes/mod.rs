//! The matrices that a model multiplies by, and how often. Q, K and V are fused, and so are gate and
//! up, as ports fuse them.

mod from_config;
mod from_tensors;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};

pub use self::from_config::from_config;
use self::from_tensors::from_tensors;
use super::Config;
use crate::tensor::files::{Headers, model_config};

pub const LM_HEAD: &str = "lm_head";
/// The endings of the classes that turn their last hidden state into logits over the vocabulary.
const WITH_LM_HEAD: &[&str] = &["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];
const EXPERTS_PER_TOKEN: &[&str] = &["num_experts_per_tok", "experts_per_token", "moe_topk"];
/// The group of a model that has only one tower.
const WHOLE: &str = "model";

/// A weight of `[k, n]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Shape {
    pub tower: String,
    pub name: String,
    pub k: usize,
    pub n: usize,
    pub bias: bool,
    /// How many times a token meets it in one forward pass, if the depth is known.
    pub count: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Shapes {
    pub list: Vec<Shape>,
    /// What the user should know about how they were found.
    pub notes: Vec<String>,
}

impl Shapes {
    /// Takes the checkpoint's headers where `source` has any, and its `config.json` otherwise.
    pub fn of(source: &str) -> Result<Self> {
        let from_headers = |Headers { tensors, config }| {
            let mut shapes = from_tensors(
                &tensors,
                &config.as_ref().map_or(Ok(Config::default()), Config::new)?,
            )?;
            let note =
                "without a config.json, a tied lm_head is left out and every expert is counted";
            shapes.notes.extend(config.is_none().then(|| note.into()));
            anyhow::Ok(shapes)
        };
        let from_file = || from_config(&Config::new(&model_config(source)?)?);
        match Headers::read(source).and_then(|found| found.map(from_headers).transpose()) {
            Ok(Some(shapes)) => Ok(shapes),
            Ok(None) => from_file(),
            Err(cause) => {
                let Ok(mut shapes) = from_file() else { return Err(cause) };
                shapes
                    .notes
                    .insert(0, format!("the shapes come from config.json, since {cause:#}"));
                Ok(shapes)
            }
        }
    }

    /// Adds to the count of an equal shape, if there is one.
    fn add(&mut self, shape: Shape) {
        let is_same = |old: &&mut Shape| Shape { count: old.count, ..shape.clone() } == **old;
        match self.list.iter_mut().find(is_same) {
            Some(old) => old.count = old.count.zip(shape.count).map(|(old, new)| old + new),
            None if shape.count == Some(0) => {}
            None => self.list.push(shape),
        }
    }

    fn unless_empty(self, why: impl std::fmt::Display) -> Result<Self> {
        ensure!(!self.list.is_empty(), "it describes no transformer: {why}");
        Ok(self)
    }
}
