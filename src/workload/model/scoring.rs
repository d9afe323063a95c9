//! An input's pass through a network, and its scores against the reference's pass.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::graph::Graph;
use crate::metrics::{Accuracy, Predictions};
use crate::models::{Form, Loader, Network};
use crate::notes::Progress;
use crate::ops::narrow;
use crate::precision::Stage;
use crate::record::{ModelKeys, ReferenceFigures};
use crate::tensor::Tensor;

/// A network with its weights and its input.
pub(super) struct Inference {
    pub network: Box<dyn Network>,
    /// The first stage takes this, as `[sequences, rows, width]`.
    pub embedded: Arc<Tensor>,
    /// Any later rows repeat these. A model finds them easy, so they run but are not scored.
    pub scored_rows: usize,
    pub columns: Columns,
}

/// What the last stage's columns are.
pub(super) enum Columns {
    Features,
    /// A classifier with one label gives a number, and no distribution.
    Score,
    /// The ids are there if they are those of a text.
    Tokens {
        text: Option<Vec<usize>>,
    },
    /// The config names each class under its number.
    Classes {
        labels: HashMap<String, String>,
    },
}

impl Inference {
    /// Returns the last stage's output as `[sequences, rows, columns]`. `visit` sees the scored rows of
    /// each stage's, with its depth. One chunk's weights are in memory at a time.
    pub fn pass(
        &self,
        (stages, form): (&[Stage], Form),
        label: &str,
        mut run: impl FnMut(&Stage, &Graph) -> Result<Tensor>,
        mut visit: impl FnMut(usize, Arc<Tensor>),
    ) -> Result<Arc<Tensor>> {
        let (mut state, mut progress) =
            (Arc::clone(&self.embedded), Progress::new(label, stages.len(), "layers"));
        for (depth, stage) in stages.iter().enumerate() {
            let [rows, cols] = stage.output;
            let mut next = Tensor::zeros([state.batch(), rows, cols]);
            for chunk in 0..stage.chunks() {
                let loader = Loader::new(form);
                for (sequence, target) in next.data_mut().chunks_mut(rows * cols).enumerate() {
                    let graph =
                        loader.graph(&*self.network, stage, [chunk, 0], state.matrix(sequence))?;
                    let piece = run(stage, &graph)?;
                    for (row, values) in
                        target.chunks_mut(cols).zip(piece.data().chunks(piece.cols()))
                    {
                        let columns = row.iter_mut().skip(chunk * piece.cols());
                        columns.zip(values).for_each(|(to, &from)| *to = from);
                    }
                }
            }
            state = Arc::new(next);
            match rows > self.scored_rows {
                true => visit(depth, state.sliced(1, 0, self.scored_rows)?.into()),
                false => visit(depth, Arc::clone(&state)),
            }
            progress.advance();
        }
        Ok(state)
    }

    /// A classifier's output has no axis of rows.
    pub fn output_shape(&self, output: &Tensor) -> Vec<usize> {
        match self.columns {
            Columns::Score | Columns::Classes { .. } => vec![output.batch(), output.cols()],
            _ => output.shape().into(),
        }
    }
}

/// Each stage runs in f64 on the weights as they are stored, and its output is kept in f32.
pub(super) struct ReferencePass {
    /// The scored rows of each stage's output.
    pub states: Vec<Arc<Tensor>>,
    pub output: Arc<Tensor>,
    pub predictions: Option<Predictions>,
    pub figures: ReferenceFigures,
}

impl ReferencePass {
    pub fn of(inference: &Inference) -> Result<Self> {
        let run = |stage: &Stage, graph: &Graph| {
            let output = narrow(&graph.reference()?);
            let is_finite = output.data().iter().all(|value| value.is_finite());
            ensure!(is_finite, "the reference's output of {} is not finite", stage.place());
            Ok(output)
        };
        let (stages, mut states) = (inference.network.stages(Form::Exact)?, Vec::new());
        let output = inference
            .pass((&stages, Form::Exact), "reference", run, |_, state| states.push(state))?;

        let is_logits =
            matches!(inference.columns, Columns::Tokens { .. } | Columns::Classes { .. });
        let predictions = states.last().filter(|_| is_logits).cloned().map(Predictions::of);
        let output_shape = inference.output_shape(&output);
        let mut figures = ReferenceFigures { output_shape, ..ReferenceFigures::default() };
        match (&inference.columns, &predictions) {
            (Columns::Tokens { text: Some(ids) }, Some(own)) => {
                figures.perplexity = own.perplexity(ids)
            }
            (Columns::Classes { labels }, Some(own)) => {
                let label = |class: &usize| labels.get(&class.to_string()).cloned();
                figures.top_labels =
                    own.tops.iter().map(label).collect::<Option<_>>().unwrap_or_default();
                figures.top_classes = own.tops.clone();
            }
            _ => {}
        }
        Ok(Self { states, output, predictions, figures })
    }

    /// Scores the output of the stage at `depth`, with every row scaled to the same norm. In a trained
    /// decoder the first token would otherwise hide all the others.
    pub fn accuracy_by_token(&self, depth: usize, state: &Tensor) -> Accuracy {
        let reference = &self.states[depth];
        let plain = Accuracy::of(state.data(), reference.data(), state.cols());
        let [own, wanted] = [state, reference].map(|tensor| {
            Tensor::from_rows(tensor.shape(), |index, row| {
                let squares = reference.row(index).iter().map(|&value| f64::from(value).powi(2));
                let norm = Some(squares.sum::<f64>().sqrt() as f32).filter(|norm| norm.is_normal());
                row.iter_mut()
                    .zip(tensor.row(index))
                    .for_each(|(to, from)| *to = from / norm.unwrap_or(1.0));
            })
        });
        let even = Accuracy::of(own.data(), wanted.data(), state.cols());
        Accuracy { max_abs: plain.max_abs, worst_at: plain.worst_at, ..even }
    }

    /// Scores the last stage's output.
    pub fn score(&self, output: Arc<Tensor>, columns: &Columns, keys: &mut ModelKeys) -> Accuracy {
        let accuracy =
            Accuracy::of(output.data(), self.states[self.states.len() - 1].data(), output.cols());
        if let Some(reference) = &self.predictions {
            let own = Predictions::of(output);
            (keys.kl, keys.top1_agreement) =
                (own.kl_from(reference), own.agreement_with(reference));
            match columns {
                Columns::Tokens { text: Some(ids) } => keys.perplexity = own.perplexity(ids),
                Columns::Classes { .. } => keys.top_classes = own.tops,
                _ => {}
            }
        }
        accuracy
    }
}
