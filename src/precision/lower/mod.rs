//! Applying a variant to a stage: dtypes, fidelity, placement, fusion and program configs.

mod configs;
mod doubts;
mod handover;
mod layer;
mod narrowing;
mod pass;
mod pin;
mod projection;
mod qkv;
mod search;
mod shards;
mod sharing;

use std::sync::Mutex;

use anyhow::{Context, Result};

use self::configs::ConfigFinder;
use self::layer::{LayerIdentity, LayerLayout, StatedLayer};
use self::search::LayerSearch;
pub use self::search::{attention_cuts, part_grids};
pub use self::shards::{norm_shards, norm_subblock};
use super::stage::Stage;
use super::tuning::TuningScope;
use super::variant::Variant;
use crate::graph::Graph;
use crate::hardware::{Card, Grid, Placement};

/// The card that stages are lowered for.
pub struct Lowering {
    pub grid: Grid,
    pub card: Card,
    /// Where tensors lie unless a variant or the stage says.
    pub home: Placement,
    /// The user chose `home`, so tuning leaves every tensor there.
    pub keeps_home: bool,
    configs: ConfigFinder,
    /// A model repeats its layers, so each distinct one is searched once.
    layouts: Mutex<Vec<(LayerIdentity, LayerLayout)>>,
}

impl Lowering {
    pub fn new(grid: Grid, card: Card, home: Placement) -> Self {
        let (configs, layouts) = (ConfigFinder::new(card.clone()), Mutex::default());
        Self { grid, card, home, keeps_home: false, configs, layouts }
    }

    pub fn lower(&self, stage: &Stage, variant: &Variant) -> Result<Stage> {
        Ok(stage.with_graph(self.laid_out(&self.layer(stage, variant)?)?.1))
    }

    pub fn lower_all(&self, stages: &[Stage], variant: &Variant) -> Result<Vec<Stage>> {
        let lower = |stage: &Stage| self.lower(stage, variant).with_context(|| stage.place());
        let mut lowered = stages.iter().map(lower).collect::<Result<Vec<_>>>()?;
        handover::keep_shards_between(&mut lowered, self.grid);
        Ok(lowered)
    }

    /// Lowers a stage for many variants that differ only in their matmuls' precision. They share the
    /// layout of a middling precision wherever it is legal, so only their configs are searched.
    pub fn lower_each(&self, stage: &Stage, variants: &[Variant]) -> Result<Vec<Stage>> {
        let tuned = variants.first().map_or(TuningScope::Off, |first| first.tuned);
        let middling = Variant::middling(tuned);
        let shared = || anyhow::Ok(self.laid_out(&self.layer(stage, &middling)?)?.0);
        let shared = tuned.covers_layers().then(shared).transpose()?;
        let lower = |variant| {
            let layer = self.layer(stage, variant)?;
            let graph = shared.as_ref().and_then(|layout| layer.lowered(layout).ok());
            let legal = graph.filter(|graph| graph.program.refusal(self.grid).is_none());
            Ok(stage.with_graph(legal.map_or_else(|| anyhow::Ok(self.laid_out(&layer)?.1), Ok)?))
        };
        variants.iter().map(lower).collect()
    }

    /// The variant with all that tuning chose written out, so that another card description cannot
    /// change its bits.
    pub fn pinned(&self, stages: &[Stage], variant: &Variant) -> Result<Variant> {
        let mut choices = Vec::new();
        for stage in stages.iter().filter(|_| variant.tuned != TuningScope::Off) {
            let layer = self.layer(stage, variant)?;
            let (layout, graph) = self.laid_out(&layer)?;
            choices.extend(pin::choices(&layer, &layout, &graph));
        }
        Ok(pin::stated(variant, choices))
    }

    fn layer<'a>(&'a self, stage: &'a Stage, variant: &Variant) -> Result<StatedLayer<'a>> {
        StatedLayer::new(stage, variant, (self.grid, self.home), &self.configs)
    }

    fn laid_out(&self, layer: &StatedLayer) -> Result<(LayerLayout, Graph)> {
        if !layer.tuning.covers_layers() {
            return layer.plain();
        }
        let (identity, layouts) = (layer.identity(), || self.layouts.lock().expect("no panic"));
        let known = layouts().iter().find(|(own, _)| *own == identity).map(|own| own.1.clone());
        let layout = match known {
            Some(layout) => layout,
            None => {
                let layout = LayerSearch::fastest(layer, &self.card, self.keeps_home)?;
                layouts().push((identity, layout.clone()));
                layout
            }
        };
        layer.lowered(&layout).map(|graph| (layout, graph))
    }
}
