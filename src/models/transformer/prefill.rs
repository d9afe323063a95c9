//! A transformer's pass over one sequence, and where its activations lie.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::graph::Steps;
use super::{Head, Model, Transformer};
use crate::graph::{Graph, Stage};
use crate::hardware::{Placement, TILE};
use crate::models::linear::HeadLayout;
use crate::models::{Load, Network, Request};

/// One matmul of the head gives at most this many logits, so that its weights are never held whole.
const MAX_CHUNK_COLUMNS: usize = 8192;

pub struct Prefill {
    pub transformer: Transformer,
    /// Without weights, it has only outlines.
    pub model: Option<Model>,
    pub rows: usize,
}

impl Prefill {
    pub(super) fn weights(&self) -> Result<&Model> {
        self.model.as_ref().context("the model was read without its weights")
    }

    pub(super) fn chunk_columns(&self) -> usize {
        let logits = self.output(Stage::Head)[1];
        logits.div_ceil(logits.div_ceil(MAX_CHUNK_COLUMNS)).next_multiple_of(TILE).min(logits)
    }

    /// ttnn rotates heads of one tile or of an even number of them, half against half.
    pub(super) fn head_layout(&self) -> HeadLayout {
        let size = self.transformer.head_dim;
        if self.transformer.rotary.is_none() {
            return size.into();
        }
        let padded = if size <= TILE { TILE } else { size.next_multiple_of(2 * TILE) };
        HeadLayout { size, padded, pieces: 2 }
    }
}

impl Network for Prefill {
    fn stages(&self) -> Vec<Stage> {
        (0..self.transformer.layers).map(Stage::Block).chain([Stage::Head]).collect()
    }

    fn output(&self, stage: Stage) -> [usize; 2] {
        match (stage, self.transformer.head) {
            (Stage::Head, Head::Lm { vocabulary, .. }) => [self.rows, vocabulary],
            (Stage::Head, Head::Classifier { classes }) => [1, classes],
            _ => [self.rows, self.transformer.width],
        }
    }

    fn chunks(&self, stage: Stage) -> usize {
        let logits = self.transformer.logits().filter(|_| stage == Stage::Head);
        logits.map_or(1, |logits| logits.div_ceil(self.chunk_columns()))
    }

    fn graph(&self, request: Request) -> Result<Graph> {
        let outline =
            Request { chunks: 0..self.chunks(request.stage), load: Load::Nothing, ..request };
        in_l1_if_it_fits(&outline, |place| Steps::stage(self, &outline, place))
            .and_then(|place| Steps::stage(self, &request, place))
    }

    fn identity(&self) -> Result<Value> {
        let weights = self.model.as_ref().map(Model::fingerprint).transpose()?;
        Ok(json!([format!("{:?}", self.transformer), self.rows, weights]))
    }
}

/// Returns L1 if ttnn takes the outline with its activations there, and else the tensors' home.
pub(super) fn in_l1_if_it_fits(
    Request { chooser, .. }: &Request,
    outline: impl Fn(Placement) -> Result<Graph>,
) -> Result<Placement> {
    let fits = chooser.tries_l1 && outline(Placement::L1)?.program.refusal(chooser.grid).is_none();
    Ok(if fits { Placement::L1 } else { chooser.home })
}
