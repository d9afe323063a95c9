//! The DiT with what the host gives it. Each timestep is a lane.

use anyhow::Result;
use serde_json::{Value, json};

use super::architecture::Attends;
use super::host::Modulations;
use super::layers::DitStage;
use super::model::DitModel;
use crate::graph::{Site, Weight};
use crate::hardware::Spec;
use crate::models::network::{Form, Network};
use crate::precision::{Stage, block_of};
use crate::tensor::Tensor;

/// This is added to the scores of keys that must not be seen.
const HIDDEN: f32 = -1e9;

/// The backbone's tokens, which every denoising step attends to.
pub struct BackboneTokens {
    pub tokens: Tensor,
    pub valid: Vec<bool>,
    pub image: Vec<bool>,
}

impl BackboneTokens {
    /// Which tokens a block sees; `None` if it attends to itself.
    pub fn visible(&self, attends: Attends) -> Option<Vec<bool>> {
        let sees = |(&valid, &image): (&bool, &bool)| {
            attends == Attends::Context || valid && image == (attends == Attends::Image)
        };
        (attends != Attends::Itself).then(|| self.valid.iter().zip(&self.image).map(sees).collect())
    }
}

/// The mask hides the padding's keys too: as zeros they would take a share of every softmax.
pub fn mask(visible: &[bool], size: [usize; 2]) -> Tensor {
    Tensor::from_rows(size, |_, row| {
        for (key, score) in row.iter_mut().enumerate() {
            *score = if visible.get(key) == Some(&true) { 0.0 } else { HIDDEN };
        }
    })
}

pub struct Dit {
    pub model: DitModel,
    pub context: BackboneTokens,
    /// The action rows, without padding.
    pub rows: usize,
    modulations: Modulations,
}

impl Dit {
    pub fn new(
        model: DitModel,
        context: BackboneTokens,
        rows: usize,
        embeddings: Vec<Tensor>,
    ) -> Self {
        Self { model, context, rows, modulations: Modulations::new(embeddings) }
    }

    pub fn stage(&self, which: DitStage, form: Form) -> Result<Stage> {
        self.model.stage(which, [self.rows, self.context.tokens.rows()], form)
    }

    /// Which of the context's tokens a stage sees, if it attends to those.
    pub fn visible(&self, stage: DitStage) -> Option<Vec<bool>> {
        let DitStage::Block(block) = stage else { return None };
        self.context.visible(self.model.architecture.attends(block))
    }
}

impl Network for Dit {
    fn stages(&self, form: Form) -> Result<Vec<Stage>> {
        self.model.all_stages().map(|which| self.stage(which, form)).collect()
    }

    fn weight(&self, weight: &Weight, cols: usize, form: Form) -> Result<Tensor> {
        self.model.weight(weight, cols, form)
    }

    fn host_tensor(&self, stage: &Site, name: &str, lane: usize, spec: &Spec) -> Result<Tensor> {
        let stage = block_of(stage).map_or(DitStage::Head, DitStage::Block);
        match name {
            "context" => Ok(self.context.tokens.clone()),
            "mask" => {
                let visible = self.visible(stage).unwrap_or_else(|| vec![true; self.rows]);
                Ok(mask(&visible, spec.stacked().into()))
            }
            _ => self.modulations.get(&self.model, stage, name, lane),
        }
    }

    fn identity(&self) -> Result<Value> {
        let BackboneTokens { tokens, valid, image } = &self.context;
        let embeddings: Vec<_> = self.modulations.embeddings.iter().map(Tensor::checksum).collect();
        Ok(json!([self.model.identity(), tokens.checksum(), valid, image, embeddings]))
    }
}
