//! What tuning chose, as the overrides of a sweep file.

use super::layer::{LayerLayout, StatedLayer};
use crate::graph::{Graph, Site};
use crate::groups::grouped;
use crate::hardware::MatmulConfig;
use crate::ops::Op;
use crate::precision::tuning::TuningScope;
use crate::precision::variant::{LayerKeys, Override, StatedMatmulKeys, Variant};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct PinnedKeys(LayerKeys, StatedMatmulKeys, Option<MatmulConfig>);

/// The choices at each of a layer's sites. `lowered` has the layout's calls.
pub(super) fn choices(
    layer: &StatedLayer,
    layout: &LayerLayout,
    lowered: &Graph,
) -> Vec<(Site, PinnedKeys)> {
    let (stage, mut all) = (layer.stage, Vec::new());
    if layer.activation_memory.is_none() && layout.activations != layer.usual_activations() {
        let keys =
            LayerKeys { activation_memory: Some(layout.activations), ..LayerKeys::default() };
        all.push((stage.path.clone(), PinnedKeys(keys, Default::default(), None)));
    }
    let (matmuls, others): (Vec<_>, Vec<_>) =
        (0..layout.steps.len()).partition(|&place| layer.stated[place].setting.is_some());
    let cases = lowered.program.steps.iter().filter_map(|step| match step.op {
        Op::Matmul(case) => Some(case),
        _ => None,
    });
    let pinned = matmuls.into_iter().zip(cases).map(|(place, case)| {
        let keys = StatedMatmulKeys { a_shard: case.a_shard, ..layout.steps[place].matmul };
        (layer.site(place).clone(), PinnedKeys(LayerKeys::default(), keys, Some(case.config)))
    });
    // One override serves all the matmuls of a projection if they agree, as a head's chunks do.
    for alike in grouped(pinned, |(site, _)| stage.projection(site).to_owned()) {
        match &alike[..] {
            [(site, keys), rest @ ..] if rest.iter().all(|(_, own)| own == keys) => {
                all.push((stage.path.join(stage.projection(site)), *keys))
            }
            _ => all.extend(alike),
        }
    }
    for place in others.into_iter().filter(|&own| layout.steps[own].keys != LayerKeys::default()) {
        all.push((
            layer.site(place).clone(),
            PinnedKeys(layout.steps[place].keys, Default::default(), None),
        ));
    }
    all
}

/// The variant with those choices, and nothing left to tune.
pub(super) fn stated(variant: &Variant, choices: Vec<(Site, PinnedKeys)>) -> Variant {
    let mut pinned = Variant { tuned: TuningScope::Off, ..variant.clone() };
    pinned.override_sites(choices, |PinnedKeys(layer, matmul, config)| Override {
        config,
        ..Override::of(layer, matmul)
    });
    pinned
}
