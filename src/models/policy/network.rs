//! A whole policy, and its pass over one observation.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::backbone::Backbone;
use super::head::ActionHead;
use super::input::{Frame, InputSizes};
use super::store::Store;
use super::tower::VisionTower;
use crate::graph::{Origin, Site, Weight};
use crate::hardware::Spec;
use crate::models::Config;
use crate::models::dit::DitModel;
use crate::models::network::{Form, Network};
use crate::models::source::{N1_6, N1_7};
use crate::precision::Stage;
use crate::tensor::Tensor;

pub struct Policy {
    pub backbone: Backbone,
    pub head: ActionHead,
    pub store: Store,
}

impl Policy {
    /// `store` holds the checkpoint of `source`, if there is one.
    pub fn of(source: &str, config: &Config, store: Store) -> Result<Self> {
        ensure!(
            [N1_6, N1_7].contains(&config.model_type()),
            "only N1.6 and N1.7 run as a whole; choose a --part"
        );
        let stored = store.0.as_ref();
        let has_head = |name: &String| name.contains("action_head.action_decoder.");
        ensure!(
            stored.is_none_or(|own| own.names().iter().any(has_head)),
            "it holds no action_head.action_decoder, so it cannot run as a whole; choose a --part"
        );
        let backbone = Backbone::of(config, stored)?;
        let dit = if stored.is_some() {
            DitModel::open(source, 0)?
        } else {
            DitModel::described_by(config)?
        };
        let head = ActionHead::of(config, dit, stored, backbone.llm.width)?;
        Ok(Self { backbone, head, store })
    }

    pub fn release(&self) -> &'static str {
        if self.backbone.tower.is_qwen { "N1.7" } else { "N1.6" }
    }

    pub fn stages(&self, sizes: &InputSizes, form: Form) -> Result<Vec<Stage>> {
        let backbone = self.backbone.stages(sizes, form)?;
        let head =
            self.head.stages(&backbone.last().context("there is no LLM")?.path, sizes, form)?;
        Ok([backbone, head].concat())
    }
}

/// A lane is a denoising step.
pub struct Observed {
    pub policy: Rc<Policy>,
    pub sizes: InputSizes,
    pub frame: Frame,
}

impl Network for Observed {
    fn stages(&self, form: Form) -> Result<Vec<Stage>> {
        self.policy.stages(&self.sizes, form)
    }

    fn weight(&self, weight: &Weight, cols: usize, form: Form) -> Result<Tensor> {
        self.policy.store.weight(weight, cols, form)
    }

    fn host_tensor(&self, stage: &Site, name: &str, step: usize, spec: &Spec) -> Result<Tensor> {
        let (Policy { backbone, head, store }, ids) = (&*self.policy, &self.frame.ids);
        match stage.names().next() {
            Some("vision") => backbone.tower.host_tensor(name, &self.sizes.cameras, store, spec),
            Some("projector" | "llm") => backbone.host_tensor(name, ids, &self.sizes, store),
            _ if name == "state" => Ok(self.frame.state.clone()),
            _ => {
                let is_image = Vec::from_iter(ids.iter().map(|&id| id == backbone.image_token));
                head.host_tensor(stage, name, step, &is_image, store, spec)
            }
        }
    }

    /// The host's tensors stand for the settings that no graph shows, such as the rotations' speeds.
    fn identity(&self) -> Result<Value> {
        let Policy { head, store, .. } = &*self.policy;
        let host = Vec::from_iter(self.host_tensors()?.iter().map(|(_, own)| own.checksum()));
        Ok(json!([store.identity(), head.dit.identity(), host]))
    }
}

impl Observed {
    /// All that the host gives the card's stages, under `PART.NAME`, or `STAGE.NAME.STEP` in the loop.
    pub fn host_tensors(&self) -> Result<Vec<(String, Tensor)>> {
        let mut all = IndexMap::new();
        for Stage { path, part, repeats, graph, .. } in self.stages(Form::Card)? {
            for (origin, spec) in graph.origins.iter().zip(&graph.program.inputs) {
                let Origin::Host { name } = origin else { continue };
                for step in 0..repeats {
                    let key = match part {
                        "dit" | "actions" => format!("{path}.{name}.{step}"),
                        _ => format!("{part}.{name}"),
                    };
                    if !all.contains_key(&key) {
                        all.insert(key, self.host_tensor(&path, name, step, spec)?);
                    }
                }
            }
        }
        Ok(all.into_iter().collect())
    }
}

/// The tower without the rest of its policy.
pub struct TowerAlone {
    pub tower: VisionTower,
    pub cameras: Vec<[usize; 2]>,
    pub store: Store,
}

impl Network for TowerAlone {
    fn stages(&self, form: Form) -> Result<Vec<Stage>> {
        self.tower.stages(&self.cameras, form)
    }

    fn weight(&self, weight: &Weight, cols: usize, form: Form) -> Result<Tensor> {
        self.store.weight(weight, cols, form)
    }

    fn host_tensor(&self, _: &Site, name: &str, _: usize, spec: &Spec) -> Result<Tensor> {
        self.tower.host_tensor(name, &self.cameras, &self.store, spec)
    }

    fn identity(&self) -> Result<Value> {
        Ok(json!([format!("{:?}", self.tower.transformer), self.cameras, self.store.identity()]))
    }
}
