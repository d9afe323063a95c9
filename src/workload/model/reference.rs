//! What every variant is scored against.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::subject::Input;
use super::{Output, pass};
use crate::graph::Graph;
use crate::metrics::{Accuracy, Predictions};
use crate::models::Network;
use crate::ops::narrow;
use crate::record::{ModelKeys, ReferenceFigures};
use crate::tensor::Tensor;

/// Each stage runs in f64 on the weights as they are stored, and its output is kept in f32.
pub(super) struct Reference {
    /// Each stage's output, as `[sequences, rows, columns]`.
    pub states: Vec<Arc<Tensor>>,
    pub predictions: Option<Predictions>,
    pub figures: ReferenceFigures,
}

impl Reference {
    pub fn compute(network: &dyn Network, input: &Input) -> Result<Self> {
        let mut states = Vec::new();
        let exact = |stage, chunks| network.exact(stage, chunks);
        let run = |stage, graph: &Graph| {
            let output = narrow(&graph.reference()?);
            let is_finite = output.data().iter().all(|value| value.is_finite());
            ensure!(is_finite, "the reference's output of {stage} is not finite");
            Ok(output)
        };
        let keep = |_, state: &Arc<Tensor>| states.push(Arc::clone(state));
        let output = pass::through(network, input, "reference", exact, run, keep)?;

        let predictions = input.output.is_logits().then(|| Predictions::of(Arc::clone(&output)));
        let mut figures =
            ReferenceFigures { output_shape: output.shape().into(), ..ReferenceFigures::default() };
        match (&input.output, &predictions) {
            (Output::Tokens { text: Some(ids) }, Some(own)) => {
                figures.perplexity = own.perplexity(ids)
            }
            (Output::Classes { labels }, Some(own)) => {
                let label = |class: &usize| labels.get(&class.to_string()).cloned();
                figures.top_labels =
                    own.tops.iter().map(label).collect::<Option<_>>().unwrap_or_default();
                figures.top_classes = own.tops.clone();
                figures.output_shape.remove(1);
            }
            _ => {}
        }
        Ok(Self { states, predictions, figures })
    }

    pub fn output(&self) -> &Tensor {
        &self.states[self.states.len() - 1]
    }

    /// Scores the output of the stage at `depth`.
    pub fn accuracy(&self, depth: usize, state: &Tensor) -> Accuracy {
        Accuracy::of(state.data(), self.states[depth].data(), state.cols())
    }

    pub fn score_logits(&self, logits: &Arc<Tensor>, kind: &Output, keys: &mut ModelKeys) {
        let Some(reference) = &self.predictions else { return };
        let own = Predictions::of(Arc::clone(logits));
        (keys.kl, keys.top1_agreement) = (own.kl_from(reference), own.agreement_with(reference));
        match kind {
            Output::Tokens { text: Some(ids) } => keys.perplexity = own.perplexity(ids),
            Output::Classes { .. } => keys.top_classes = own.tops,
            _ => {}
        }
    }
}
