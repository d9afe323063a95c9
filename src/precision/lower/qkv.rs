//! Taking a fused Q, K and V apart, so that each can have its own setting.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use crate::graph::{Graph, Origin, Site, Step, Value, Weight};
use crate::hardware::{Matmul, Spec};
use crate::ops::Op;
use crate::precision::pattern::QKV_PARTS;

/// The graph with three matmuls in place of each fused one whose site `differs`.
pub(super) fn separated(source: &Graph, differs: impl Fn(&Site) -> bool) -> Result<Cow<'_, Graph>> {
    let program = &source.program;
    let feeds_split = |place: usize| {
        let own = Value::Result { step: place, part: 0 };
        let is_split = |next: &Step| matches!(next.op, Op::QkvHeads(_)) && next.inputs[0] == own;
        matches!(program.steps[place].op, Op::Matmul(_))
            && program.steps.get(place + 1).is_some_and(is_split)
            && program.steps[place].site.as_ref().is_some_and(&differs)
    };
    let fused: Vec<usize> = (0..program.steps.len()).filter(|&place| feeds_split(place)).collect();
    if fused.is_empty() {
        return Ok(Cow::Borrowed(source));
    }

    let (mut graph, mut values) = (Graph::outline(), HashMap::new());
    for (index, (origin, spec)) in source.origins.iter().zip(&program.inputs).enumerate() {
        values.insert(Value::Input(index), graph.take(origin.clone(), spec.clone()));
    }
    for (place, step) in program.steps.iter().enumerate() {
        if place == program.timed_from {
            graph.start_timed_part();
        }
        let (site, own) = (step.site.as_ref().context("a step has no site")?, |step, part| {
            Value::Result { step, part }
        });
        match &step.op {
            Op::Matmul(case) if fused.contains(&place) => {
                for (part, heads) in program.steps[place + 1].types.outputs.iter().enumerate() {
                    let (site, n) = (site.sibling(QKV_PARTS[part]), heads.shape[1] * heads.cols());
                    let mut inputs = vec![values[&step.inputs[0]]];
                    for (&value, spec) in
                        step.inputs.present().zip(step.types.inputs.present()).skip(1)
                    {
                        let tensors = match source.origin(value) {
                            Some(Origin::Weight(all)) if all.tensors.len() == QKV_PARTS.len() => {
                                Weight { tensors: vec![all.tensors[part].clone()], ..all.clone() }
                            }
                            _ => bail!(
                                "{site} has no weight of its own, so it takes no setting of its own"
                            ),
                        };
                        let spec = Spec::new([1, 1, spec.matrices()[1], n], spec.format);
                        inputs.push(graph.take(Origin::Weight(tensors), spec));
                    }
                    let flat = graph.at(&site).apply(Matmul { n, ..*case }, inputs)?;
                    values.insert(
                        own(place + 1, part),
                        graph.split_heads(&site, flat, heads.cols())?,
                    );
                }
            }
            _ if values.contains_key(&own(place, 0)) => {}
            op => {
                let inputs = step.inputs.try_map(|value| anyhow::Ok(values[value]))?;
                let [] = graph.at(site).apply_parts(op.clone(), inputs.0)?;
                let (parts, last) = (0..step.types.outputs.len(), graph.program.steps.len() - 1);
                values.extend(parts.map(|part| (own(place, part), own(last, part))));
            }
        }
    }
    graph.program.outputs = program.outputs.iter().map(|output| values[output]).collect();
    Ok(Cow::Owned(graph))
}
