//! The matmuls of a DiT report's winning variant, by block and projection.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Entry;
use crate::backend::device::Interleaving;
use crate::graph::{Blocks, Stage};
use crate::hardware::{Card, Placement};
use crate::models::dit::{Architecture, Call, Dit, Keys, MAX_TOKENS, Model};
use crate::precision::{Chooser, Override, Variant};
use crate::record::{AnyKeys, Report, Results, Row};
use crate::tensor::Tensor;

pub(super) fn entries(report: &Report, winner: &Row) -> Result<Vec<Entry>> {
    let (AnyKeys::Dit(keys), Results::Dit(results)) = (&*winner.keys, &*report.results) else {
        bail!("its case {} does not say what it ran", winner.id)
    };
    let stated = keys.variant.as_ref().zip(results.model.as_ref());
    let (variant, summary) = stated.context("it does not describe its model and its variant")?;
    let sizes: Architecture = serde_json::from_value(summary.architecture.clone().into())?;
    let model = Model::of_sizes(Architecture { usual_rows: summary.rows, ..sizes })?;
    ensure!(summary.context_tokens <= MAX_TOKENS, "its context has over {MAX_TOKENS} tokens");
    let architecture = &model.architecture;
    let Blocks(blocks) = summary.blocks.parse().map_err(|reason: String| anyhow!(reason))?;
    let stages = blocks.into_iter().map(Stage::Block).chain([Stage::Head]);

    let mut chooser = Chooser::new(report.device.grid, Card::default());
    if report.flag("memory") == Some(Interleaving::L1) {
        chooser.home = Placement::L1;
    }
    // A graph that is built without weights reads only the shapes of these.
    let [x, tokens] = [
        [summary.rows, architecture.width()],
        [summary.context_tokens, architecture.context_width],
    ]
    .map(Tensor::zeros);
    let (x, tokens) = (&x, &tokens);
    let mut layers = Vec::new();
    for (stage, ran) in
        stages.filter_map(|stage| Some((stage, keys.stages.get(&architecture.key(stage))?)))
    {
        // The row has the configs that ran, which another card description would not find again.
        let mut variant = Variant { tuned: false, ..variant.clone() };
        let configs = ran.configs.iter().map(|(&site, &config)| (stage, site, config));
        variant.override_sites(configs, |config| Override {
            config: Some(config),
            ..Override::default()
        });
        let keys = architecture
            .is_cross(stage)
            .then(|| Keys { tokens, visible: vec![true; tokens.rows()] });
        let call = Call { stage, x, rows: x.rows(), modulation: None, keys };
        let graph = Dit { model: &model, variant: &variant, chooser: &chooser, weights: None }
            .graph(&[call])?;
        layers.extend(
            graph.program.sites().map(|(_, site, case)| (format!("{stage}.{site}"), *case)),
        );
    }
    Ok(Entry::of_layers(layers, winner.accuracy.rel_l2))
}
