//! Where a variant's predicted time goes.

use std::ops::Range;

use crate::graph::Step;
use crate::groups::grouped;
use crate::ops::Op;
use crate::precision::{Lowering, Stage};
use crate::record::{LayerFigures, ModelKeys, NamedMatmul, Times, added_up};
use crate::workload::network::configs;

/// The keys and values that a DiT computes once for all its steps count as a part of their own.
const HOISTED: &str = "hoisted_kv";

/// The steps that one entry of a row's `layers` stands for.
pub(super) struct Portion<'a> {
    pub stage: &'a Stage,
    pub is_hoisted: bool,
    pub steps: Range<usize>,
}

/// Each part's hoisted steps come before all of its stages, and the part that ends the model is last.
pub(super) fn portions<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> Vec<Portion<'a>> {
    let mut all = Vec::new();
    let stages = Vec::from_iter(stages);
    let mut parts = grouped(stages.iter().copied(), |stage| stage.part);
    parts.sort_by_key(|part| stages.last().is_some_and(|last| last.part == part[0].part));
    for part in parts {
        for is_hoisted in [true, false] {
            let portion = |&stage: &&'a Stage| {
                let (first, end) =
                    (stage.graph.program.timed_from, stage.graph.program.steps.len());
                Portion { stage, is_hoisted, steps: if is_hoisted { 0..first } else { first..end } }
            };
            all.extend(part.iter().map(portion).filter(|portion| !portion.steps.is_empty()));
        }
    }
    all
}

fn layer(Portion { stage, is_hoisted, steps }: &Portion, lowering: &Lowering) -> LayerFigures {
    let graph = &stage.graph;
    let time = |Step { op, types, .. }: &Step| {
        Some((op.tag(), op.predict_us(types, lowering.grid, &lowering.card)?))
    };
    let times = Vec::from_iter(graph.program.steps[steps.clone()].iter().map(time));
    let predicted_us = times.iter().map(|&time| Some(time?.1)).sum();
    let entry = graph.entry().and_then(|entry| graph.program.spec(entry));
    LayerFigures {
        name: stage.name().into(),
        part: if *is_hoisted { HOISTED } else { stage.part }.into(),
        calls: if *is_hoisted { 1 } else { stage.repeats },
        in_l1: entry.is_some_and(|x| x.memory.placement.is_in_l1()),
        times: Times { predicted_us, ..Times::default() },
        predicted_us_by_operation: added_up(times.into_iter().flatten()),
        configs: configs(stage, |step| steps.contains(&step)),
        ..LayerFigures::default()
    }
}

/// Fills in the layers, and the predicted time by part and by operation.
pub(super) fn fill(keys: &mut ModelKeys, portions: &[Portion], lowering: &Lowering) {
    keys.layers = portions.iter().map(|portion| layer(portion, lowering)).collect();
    let by_part =
        keys.layers.iter().flat_map(|layer| layer.operations().map(|(_, us)| (&*layer.part, us)));
    keys.predicted_us_by_part = added_up(by_part);
    keys.predicted_us_by_operation =
        added_up(keys.layers.iter().flat_map(LayerFigures::operations));
    let steps = portions.iter().flat_map(|own| &own.stage.graph.program.steps[own.steps.clone()]);
    let matmuls = steps.filter_map(|step| match step.op {
        Op::Matmul(case) => Some((step.site.as_ref()?.to_string(), case)),
        _ => None,
    });
    let shared = grouped(matmuls, |&(_, case)| case).into_iter().map(|alike| NamedMatmul {
        case: alike[0].1,
        names: alike.into_iter().map(|(name, _)| name).collect(),
    });
    keys.matmuls = shared.collect();
}

pub(super) fn total(layers: &[LayerFigures]) -> Times {
    let calls =
        layers.iter().flat_map(|layer| std::iter::repeat_n(layer.times.clone(), layer.calls));
    Times::total(&calls.collect::<Vec<_>>())
}
