//! An input's pass through a network's stages.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::backend::Executor;
use crate::graph::{Graph, Origin, Trace};
use crate::models::{Form, Loader, Network};
use crate::notes::Progress;
use crate::ops::narrow;
use crate::precision::{Stage, Turn};
use crate::tensor::Tensor;

/// A state is `[sequences, rows, columns]`. One that has a single sequence serves them all.
pub type Activations = Arc<Tensor>;

pub struct Pass<'a> {
    pub network: &'a dyn Network,
    pub stages: &'a [Stage],
    /// Without this the pass is the reference's: each stage runs in f64, and its output is kept in f32.
    pub executor: Option<&'a mut dyn Executor>,
    /// A loop reads this in place of its own last output, until it has one.
    pub first_guess: Option<&'a Activations>,
    pub label: &'a str,
}

impl Pass<'_> {
    /// Goes on from the `known` states, which start with the input, and returns the last. `visit` sees
    /// each new one. One chunk's weights are in memory at a time.
    pub fn run(
        mut self,
        known: &[Activations],
        mut visit: impl FnMut(&Turn, &Activations),
    ) -> Result<Activations> {
        let (turns, mut hoisted) = (Turn::all(self.stages), HashMap::new());
        let mut states: Vec<_> = known.iter().cloned().map(Some).collect();
        let turns = &turns[known.len() - 1..];
        let mut progress = Progress::new(self.label, turns.len(), "layers");
        for turn in turns {
            let state =
                Arc::new(self.take(turn, &states, hoisted.entry(turn.stage).or_default())?);
            visit(turn, &state);
            if !turns.iter().any(|later| later.looks_back_to(turn.place)) {
                states[turn.place] = None;
            }
            states.push(Some(state));
            progress.advance();
        }
        states.pop().flatten().context("the network has no input")
    }

    /// `hoisted` keeps what a stage computes once for all its repeats and sequences.
    fn take(
        &mut self,
        turn: &Turn,
        states: &[Option<Activations>],
        hoisted: &mut Vec<Tensor>,
    ) -> Result<Tensor> {
        let (network, stage, first_guess) =
            (self.network, &self.stages[turn.stage], self.first_guess);
        let fed = |origin: &Origin| match turn.state_for(origin) {
            Some(state) => states[state].as_ref(),
            None => first_guess.filter(|_| matches!(origin, Origin::Earlier { .. })),
        };
        let origins = stage.graph.origins.iter();
        let sequences = origins.filter_map(fed).map(|state| state.batch()).max().unwrap_or(1);
        let form = if self.executor.is_some() { Form::Card } else { Form::Exact };
        let [rows, cols] = stage.output;
        let mut next = Tensor::zeros([sequences, rows, cols]);
        for chunk in 0..stage.chunks() {
            let (loader, mut outline) = (Loader::new(form), stage.chunk(chunk));
            let bind = |outline: &Graph, sequence: usize, hoisted: &[Tensor]| {
                loader.bind(network, &stage.path, outline.clone(), turn.repeat, |origin| {
                    match origin {
                        Origin::Call { part, .. } => Some(hoisted.get(*part)?.data()),
                        _ => fed(origin).map(|state| state.matrix(sequence % state.batch())),
                    }
                })
            };
            if outline.program.timed_from > 0 && sequences * stage.repeats > 1 {
                let [once, repeated] = outline.split_at_timed_part();
                if hoisted.is_empty() {
                    *hoisted = self.outputs(stage, &bind(&once, 0, &[])?)?;
                }
                outline = repeated;
            }
            for (sequence, target) in next.data_mut().chunks_mut(rows * cols).enumerate() {
                let outputs = self.outputs(stage, &bind(&outline, sequence, hoisted)?)?;
                let piece = outputs.first().context("the graph gave no output")?;
                for (row, values) in target.chunks_mut(cols).zip(piece.data().chunks(piece.cols()))
                {
                    let columns = &mut row[chunk * piece.cols()..];
                    let count = columns.len().min(values.len());
                    columns[..count].copy_from_slice(&values[..count]);
                }
            }
        }
        Ok(next)
    }

    fn outputs(&mut self, stage: &Stage, graph: &Graph) -> Result<Vec<Tensor>> {
        if let Some(executor) = &mut self.executor {
            return Ok(executor.run(graph).map_err(|error| error.within(stage.place()))?);
        }
        let trace = Trace::of(graph, None)?;
        let output = |&value| {
            let output = narrow(&trace.get(value)?.matrix().into_owned());
            ensure!(
                output.is_finite(),
                "the reference's output of {} is not finite",
                stage.place()
            );
            Ok(output)
        };
        graph.program.outputs.iter().map(output).collect()
    }
}
