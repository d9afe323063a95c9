//! One pass through a network's stages, with one stage's weights in memory at a time.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::subject::Input;
use crate::backend::{BackendError, Executor};
use crate::graph::{Graph, Stage};
use crate::hardware::Spec;
use crate::models::{Load, Network, Request};
use crate::notes::Progress;
use crate::precision::{Chooser, Variant};
use crate::tensor::Tensor;

/// Returns the last stage's output as `[sequences, rows, columns]`. `visit` sees each stage's, with
/// its depth. Every sequence goes through a graph before the next graph is made.
pub(super) fn through(
    network: &dyn Network,
    input: &Input,
    label: &str,
    graph_of: impl Fn(Stage, Range<usize>) -> Result<Graph>,
    mut run: impl FnMut(Stage, &Graph) -> Result<Tensor>,
    mut visit: impl FnMut(usize, &Arc<Tensor>),
) -> Result<Arc<Tensor>> {
    let (stages, mut state) = (network.stages(), Arc::clone(&input.embedded));
    let mut progress = Progress::new(label, stages.len(), "layers");
    for (depth, stage) in stages.into_iter().enumerate() {
        let [rows, cols] = network.output(stage);
        let mut next = Tensor::zeros([state.batch(), rows, cols]);
        for chunk in 0..network.chunks(stage) {
            let mut graph = graph_of(stage, chunk..chunk + 1)?;
            for (sequence, target) in next.data_mut().chunks_mut(rows * cols).enumerate() {
                graph.feed(state.matrix(sequence))?;
                let piece = run(stage, &graph)?;
                for (row, values) in target.chunks_mut(cols).zip(piece.data().chunks(piece.cols()))
                {
                    let columns = row.iter_mut().skip(chunk * piece.cols());
                    columns.zip(values).for_each(|(to, &from)| *to = from);
                }
            }
        }
        state = Arc::new(next);
        visit(depth, &state);
        progress.advance();
    }
    Ok(state)
}

/// Makes the pass on a backend, as `variant` runs it.
pub(super) fn on(
    executor: &mut dyn Executor,
    network: &dyn Network,
    input: &Input,
    variant: &Variant,
    chooser: &Chooser,
    visit: impl FnMut(usize, &Arc<Tensor>),
) -> Result<Arc<Tensor>, BackendError> {
    let graph_of = |stage, chunks| {
        network.graph(Request { stage, chunks, variant, chooser, load: Load::Rounded })
    };
    let run = |stage: Stage, graph: &Graph| {
        let outputs = executor.run(graph).map_err(|error| error.within(stage))?;
        outputs.into_iter().next().context("the graph gave no output")
    };
    Ok(through(network, input, &variant.name, graph_of, run, visit)?)
}

/// Estimates the host memory that the reference and then one variant take.
pub(super) fn host_bytes(
    network: &dyn Network,
    input: &Input,
    chooser: &Chooser,
    saves_outputs: bool,
) -> Result<usize> {
    let (mut kept, mut last, mut largest) = (0, 0, 0);
    for stage in network.stages() {
        let program = network.outline(stage, &Variant::default(), chooser)?;
        let operands: usize = program.inputs.iter().map(Spec::values).sum();
        let results = program.steps.iter().flat_map(|step| &step.types.outputs);
        // Weights are held as read, as laid out and as converted. The reference's results are f64.
        let graph = 3 * operands + 3 * results.map(Spec::values).sum::<usize>();
        largest = largest.max(graph / network.chunks(stage));
        last = input.embedded.batch() * network.output(stage).iter().product::<usize>();
        kept += last;
    }
    let copies = if saves_outputs { 4 } else { 1 };
    Ok((kept + copies * last + largest) * size_of::<f32>())
}
