//! Timing a variant on a device. Layers that run the same program are timed once, on seeded values,
//! so no weights are needed.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::forecast::{self, Outline};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Graph, Operand, Program};
use crate::host_memory;
use crate::record::{AfterTiming, ModelKeys, Row, Status, Times};
use crate::tensor::Tensor;
use crate::tensor::random::Stream;
use crate::workload::{GatedAccuracy, run_and_time};

/// Trained weights are about this large, which keeps every result finite.
const DEVIATION: f32 = 0.02;

pub(super) fn measure(
    row: &mut Row<ModelKeys>,
    outlines: &[Outline],
    executor: &mut dyn Executor,
    timing: TimingPlan,
) -> Result<(), BackendError> {
    for (place, outline) in outlines.iter().enumerate() {
        let layers = &mut row.keys.layers;
        if let Some(twin) = outlines[..place].iter().position(|one| one.program == outline.program)
        {
            layers[place].times = layers[twin].times.clone();
            continue;
        }
        let mut timed = Row::planned(String::new(), String::new(), AfterTiming::default());
        let unscored = |_: &[Tensor]| Ok(GatedAccuracy::default());
        run_and_time(&mut timed, executor, &seeded(outline)?, timing, unscored)
            .map_err(|error| error.within(outline.place()))?;
        let layer = &mut layers[place];
        layer.times = Times { predicted_us: layer.times.predicted_us, ..timed.times };
        layer.after_timing = AfterTiming::clone(&timed.keys);
        if timed.keys.same_after_timing == Some(false) {
            let reason = "the timed calls gave other bits than the first";
            row.fail(Status::Inaccurate, format!("{}: {reason}", outline.place()));
        } else if let Some(reason) = timed.error {
            row.error.get_or_insert(format!("{}: {reason}", outline.place()));
        }
    }
    row.times = forecast::total(&row.keys.layers);
    Ok(())
}

/// Inputs of one shape share their values on the host.
fn seeded(outline: &Outline) -> Result<Graph> {
    let Program { inputs, outputs, .. } = &outline.program;
    let results = outputs.iter().filter_map(|&output| outline.program.spec(output));
    let largest = inputs.iter().map(|spec| spec.values()).max().unwrap_or(0);
    let values = 4 * largest + 2 * results.map(|spec| spec.values()).sum::<usize>();
    host_memory::ensure_room(values * size_of::<f32>(), outline.place())?;

    let (mut graph, mut tensors, stream) =
        (Graph::default(), HashMap::new(), Stream::new(0, "timing"));
    for spec in inputs {
        let tensor = tensors
            .entry(&spec.shape)
            .or_insert_with(|| Arc::new(stream.normal_tensor(spec.shape.clone(), DEVIATION)));
        graph.operands.push(Operand::sampled(Arc::clone(tensor), spec.format, None));
    }
    graph.program = outline.program.clone();
    Ok(graph)
}
