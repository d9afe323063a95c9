//! Timing a variant on a device. Layers that run the same program are timed once, on seeded values,
//! so no weights are needed.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::forecast::{self, Portion};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Graph, Operand, Program, Value};
use crate::host_memory;
use crate::precision::Stage;
use crate::record::{AfterTiming, ModelKeys, Row, Status, Times};
use crate::tensor::Tensor;
use crate::tensor::random::Stream;
use crate::workload::{GatedAccuracy, run_and_time};

/// Trained weights are about this large, which keeps every result finite.
const DEVIATION: f32 = 0.02;

pub(super) fn measure(
    row: &mut Row<ModelKeys>,
    lowered: &[Stage],
    executor: &mut dyn Executor,
    timing: TimingPlan,
) -> Result<(), BackendError> {
    let portions = forecast::portions(lowered);
    let programs: Vec<Program> = portions.iter().map(nameless).collect();
    for (place, (Portion { stage, is_hoisted, .. }, program)) in
        portions.iter().zip(&programs).enumerate()
    {
        let layers = &mut row.keys.layers;
        if let Some(twin) = programs[..place].iter().position(|earlier| earlier == program) {
            layers[place].times = layers[twin].times.clone();
            continue;
        }
        let name = stage.place() + if *is_hoisted { ", hoisted" } else { "" };
        let mut timed = Row::planned(String::new(), String::new(), AfterTiming::default());
        let unscored = |_: &[Tensor]| Ok(GatedAccuracy::default());
        run_and_time(&mut timed, executor, &seeded(program, &name)?, timing, unscored)
            .map_err(|error| error.within(&name))?;
        let layer = &mut layers[place];
        layer.times = Times { predicted_us: layer.times.predicted_us, ..timed.times };
        layer.after_timing = AfterTiming::clone(&timed.keys);
        if timed.keys.same_after_timing == Some(false) {
            row.fail(
                Status::Inaccurate,
                format!("{name}: the timed calls gave other bits than the first"),
            );
        } else if let Some(reason) = timed.error {
            row.error.get_or_insert(format!("{name}: {reason}"));
        }
    }
    row.times = forecast::total(&row.keys.layers);
    Ok(())
}

/// The program that times a portion, without the sites that would tell it from its twins.
fn nameless(Portion { stage, is_hoisted, steps }: &Portion) -> Program {
    let mut program = stage.graph.program.clone();
    program.steps.truncate(steps.end);
    program.steps.iter_mut().for_each(|step| step.site = None);
    if *is_hoisted {
        (program.timed_from, program.outputs) =
            (0, vec![Value::Result { step: steps.end - 1, part: 0 }]);
    }
    program
}

/// Inputs of one shape share their values on the host.
fn seeded(program: &Program, name: &str) -> Result<Graph> {
    let results = program.outputs.iter().filter_map(|&output| program.spec(output));
    let largest = program.inputs.iter().map(|spec| spec.values()).max().unwrap_or(0);
    let values = 4 * largest + 2 * results.map(|spec| spec.values()).sum::<usize>();
    host_memory::ensure_room(values * size_of::<f32>(), name)?;

    let (mut graph, mut tensors, stream) =
        (Graph::default(), HashMap::new(), Stream::new(0, "timing"));
    for spec in &program.inputs {
        // Integers are rows of a table, and every table has a row 0.
        let is_integer = spec.format.is_integer();
        let values = || match is_integer {
            true => Tensor::zeros(spec.shape.clone()),
            false => stream.normal_tensor(&spec.shape, DEVIATION),
        };
        let tensor = tensors.entry((&spec.shape, is_integer)).or_insert_with(|| Arc::new(values()));
        graph.operands.push(Operand::new(Arc::clone(tensor), spec.format));
    }
    graph.program = program.clone();
    Ok(graph)
}
