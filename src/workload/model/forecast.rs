//! What is known of a variant before it runs: its legality, and where its time goes.

use anyhow::{Context, Result};

use super::Subject;
use crate::graph::{Program, Projection, Remark, Stage, Step, Value};
use crate::groups::grouped;
use crate::hardware::{Matmul, MatmulConfig};
use crate::precision::{Chooser, Variant};
use crate::record::{LayerFigures, ModelKeys, NamedMatmul, Row, Times, added_up};
use crate::workload::measurement::rounded;

/// The keys and values that a DiT computes once for all its steps count as a part of their own.
pub(super) const HOISTED: &str = "hoisted_kv";

/// One stage's program without its tensors. Each becomes an entry in a row's `layers`.
pub(super) struct Outline {
    pub part: &'static str,
    pub stage: Stage,
    pub calls: usize,
    pub in_l1: bool,
    pub program: Program,
}

impl Subject {
    pub(super) fn outlines(&self, variant: &Variant, chooser: &Chooser) -> Result<Vec<Outline>> {
        let mut all = Vec::new();
        for part in &self.parts {
            let mut repeated = Vec::new();
            for stage in part.network.stages() {
                let name =
                    part.name.unwrap_or(if stage == Stage::Head { "head" } else { "blocks" });
                let program = part.network.outline(stage, variant, chooser);
                let program = program.with_context(|| place(name, stage))?;
                let first = program.steps.get(program.timed_from).map(|step| &step.types.inputs[0]);
                let in_l1 = first.is_some_and(|x| x.memory.placement.is_in_l1());
                if let Some(last) = program.timed_from.checked_sub(1) {
                    let program = Program {
                        inputs: program.inputs.clone(),
                        steps: program.steps[..=last].to_vec(),
                        timed_from: 0,
                        outputs: vec![Value::Result { step: last, part: 0 }],
                    };
                    all.push(Outline { part: HOISTED, stage, calls: 1, in_l1, program });
                }
                repeated.push(Outline { part: name, stage, calls: part.calls, in_l1, program });
            }
            all.extend(repeated);
        }
        Ok(all)
    }
}

impl Outline {
    pub fn place(&self) -> String {
        place(self.part, self.stage)
    }

    /// Names each matmul, as in `block0.qkv`, `block0.ff1.gate` or `head.head.2`.
    fn matmuls(&self) -> Vec<(String, Matmul)> {
        let timed = self.program.sites().filter(|&(step, ..)| step >= self.program.timed_from);
        let (place, mut named) = (self.place().replace(' ', "."), Vec::new());
        for alike in grouped(timed, |&(_, site, _)| site) {
            named.extend(alike.iter().enumerate().map(|(number, &(_, site, case))| {
                let name = match (site, alike.len()) {
                    (_, 1) => format!("{place}.{site}"),
                    (Projection::Ff1, 2) => format!("{place}.{site}.{}", ["gate", "up"][number]),
                    _ => format!("{place}.{site}.{number}"),
                };
                (name, *case)
            }));
        }
        named
    }
}

fn place(part: &str, stage: Stage) -> String {
    if ["blocks", "head"].contains(&part) { stage.to_string() } else { format!("{part} {stage}") }
}

/// Fills in the row's layers and predicted times, and returns the first reason that ttnn would give
/// for refusing it.
pub(super) fn fill(
    row: &mut Row<ModelKeys>,
    outlines: &[Outline],
    chooser: &Chooser,
) -> Option<String> {
    let (keys, mut weight_bytes, mut refusal) = (&mut *row.keys, 0.0, None);
    for outline @ Outline { program, .. } in outlines {
        let assessment = program.assess(chooser.grid, &chooser.card);
        let placed = |Remark { step, reason }| format!("{} {step}: {reason}", outline.place());
        refusal = refusal.or(assessment.refusal.map(placed));
        keys.extrapolated = keys.extrapolated.take().or(assessment.extrapolated.map(placed));
        let sites = || program.sites().filter(|&(step, ..)| step >= program.timed_from);
        weight_bytes += sites().map(|(.., case)| case.weight_bytes()).sum::<f64>();
        let configs = sites().map(|(_, site, case)| (site, case.config));
        let time = |Step { op, types, .. }: &Step| {
            Some((op.tag(), op.predict_us(types, chooser.grid, &chooser.card)?))
        };
        let timed = &program.steps[program.timed_from..];
        keys.layers.push(LayerFigures {
            name: outline.stage.to_string(),
            part: outline.part.into(),
            calls: outline.calls,
            in_l1: outline.in_l1,
            times: Times { predicted_us: assessment.predicted_us, ..Times::default() },
            predicted_us_by_operation: added_up(timed.iter().filter_map(time)),
            configs: configs.filter(|&(_, config)| config != MatmulConfig::Auto).collect(),
            ..LayerFigures::default()
        });
    }
    let by_part =
        keys.layers.iter().flat_map(|layer| layer.operations().map(|(_, us)| (&*layer.part, us)));
    keys.predicted_us_by_part = added_up(by_part);
    keys.predicted_us_by_operation =
        added_up(keys.layers.iter().flat_map(LayerFigures::operations));
    let alike = grouped(outlines.iter().flat_map(Outline::matmuls), |&(_, case)| case);
    let shared = |alike: Vec<(String, Matmul)>| NamedMatmul {
        case: alike[0].1,
        names: alike.into_iter().map(|(name, _)| name).collect(),
    };
    keys.matmuls = alike.into_iter().map(shared).collect();
    keys.weight_mb = Some(rounded(weight_bytes / 1e6, 2));
    row.times = total(&row.keys.layers);
    refusal
}

pub(super) fn total(layers: &[LayerFigures]) -> Times {
    let calls =
        layers.iter().flat_map(|layer| std::iter::repeat_n(layer.times.clone(), layer.calls));
    Times::total(&calls.collect::<Vec<_>>())
}
