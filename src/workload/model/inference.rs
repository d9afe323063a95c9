//! A transformer's input, and the scores of its pass against the reference's.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::pass::{Activations, Pass};
use super::scorer::{Scorer, tactics};
use crate::backend::Executor;
use crate::metrics::{Accuracy, Limits, Measure, Predictions};
use crate::models::{Form, Network};
use crate::precision::Stage;
use crate::precision::plan::Outlook;
use crate::record::{ModelKeys, ModelResults, ReferenceFigures, Row, Status, VariantKeys};
use crate::tensor::Tensor;
use crate::workload::network::{NamedOutputs, Planning};

/// Sensitivity is measured on at most this many tokens.
const SAMPLED_TOKENS: usize = 128;

/// A network with its weights and its input.
pub struct Inference {
    network: Box<dyn Network>,
    /// The first stage takes this, as `[sequences, rows, width]`.
    embedded: Activations,
    /// Any later rows repeat these. A model finds them easy, so they run but are not scored.
    scored_rows: usize,
    columns: Columns,
    reference: Option<ReferencePass>,
}

/// What the last stage's columns are.
pub enum Columns {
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
    /// Without `scored_rows`, all rows are scored.
    pub fn boxed(
        network: impl Network + 'static,
        embedded: Tensor,
        scored_rows: Option<usize>,
        columns: Columns,
    ) -> Box<dyn Scorer> {
        let (network, embedded) = (Box::new(network), embedded.into());
        let scored_rows = scored_rows.unwrap_or(usize::MAX);
        Box::new(Self { network, embedded, scored_rows, columns, reference: None })
    }

    /// Returns the last stage's output. `visit` sees the scored rows of each stage's, with its depth.
    fn pass<'a>(
        &'a self,
        stages: &'a [Stage],
        executor: Option<&'a mut dyn Executor>,
        label: &'a str,
        mut visit: impl FnMut(usize, Activations),
    ) -> Result<Activations> {
        let pass = Pass { network: &*self.network, stages, executor, first_guess: None, label };
        pass.run(std::slice::from_ref(&self.embedded), |turn, state| {
            let scored =
                (state.rows() > self.scored_rows).then(|| state.sliced(1, 0, self.scored_rows));
            visit(turn.stage, scored.and_then(Result::ok).map_or_else(|| state.clone(), Arc::new));
        })
    }

    fn reference(&self) -> Result<&ReferencePass> {
        self.reference.as_ref().context("the reference has not run")
    }

    fn as_saved(&self, output: Activations) -> Result<NamedOutputs> {
        let shape = self.output_shape(&output);
        let is_shaped = shape == output.shape();
        let output = if is_shaped { output } else { Tensor::clone(&output).reshape(shape)?.into() };
        Ok(vec![("output".into(), output)])
    }

    /// A classifier's output has no axis of rows.
    fn output_shape(&self, output: &Tensor) -> Vec<usize> {
        match self.columns {
            Columns::Score | Columns::Classes { .. } => vec![output.batch(), output.cols()],
            _ => output.shape().into(),
        }
    }
}

impl Scorer for Inference {
    fn lacks(&self, measure: Measure) -> Option<&'static str> {
        use Measure::{Kl, Perplexity, Top1Agreement};
        match (measure, &self.columns) {
            (Kl | Top1Agreement | Perplexity, Columns::Features) => {
                Some("for a model that gives no logits")
            }
            (Kl | Top1Agreement | Perplexity, Columns::Score) => {
                Some("for a model that gives one logit")
            }
            (Perplexity, Columns::Tokens { text: Some(ids) }) if ids.len() > 1 => None,
            (Perplexity, _) => Some("without a text of two tokens or more"),
            _ => None,
        }
    }

    fn host_bytes(&self, stages: &[Stage], saves_outputs: bool) -> usize {
        let bytes = |stage: &Stage| {
            self.embedded.batch() * stage.output[0] * stage.output[1] * size_of::<f32>()
        };
        // The last output is held again by a variant, while it is scored, and while it is saved.
        let copies = stages.last().map_or(0, bytes) * if saves_outputs { 4 } else { 3 };
        stages.iter().map(bytes).sum::<usize>() + copies
    }

    fn input_checksum(&self) -> u32 {
        self.embedded.checksum()
    }

    fn prepare(&mut self) -> Result<Value> {
        self.reference = Some(ReferencePass::of(self)?);
        // By now the reference has read, and so hashed, most of the weights.
        self.network.identity()
    }

    fn score(
        &self,
        row: &mut Row<ModelKeys>,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        gate: &Limits,
    ) -> Result<NamedOutputs> {
        let (reference, computes) = (self.reference()?, executor.platform().computes());
        let (keys, mut last) = (&mut *row.keys, None);
        let output =
            self.pass(lowered, Some(executor), &keys.variant.clone(), |depth, state| {
                if computes {
                    let accuracy = Accuracy::by_token(&state, &reference.states[depth]);
                    keys.score_layer(&lowered[depth], accuracy);
                    last = Some(state);
                }
            })?;
        let Some(last) = last else { return Ok(Vec::new()) };
        row.accuracy = reference.score(last, &self.columns, keys);
        if let Some(reason) = gate.failure(&row.accuracy, &row.keys.figures()) {
            row.fail(Status::Inaccurate, reason);
        }
        self.as_saved(output)
    }

    fn reference_outputs(&self) -> Result<NamedOutputs> {
        self.as_saved(self.reference()?.output.clone())
    }

    fn describe(&self, results: &mut ModelResults) {
        results.reference = self.reference.as_ref().map(|reference| reference.figures.clone());
    }

    fn planning(&self, stages: &[Stage]) -> Result<Planning<'_>> {
        let reference = self.reference()?;
        let states = [&self.embedded].into_iter().chain(&reference.states);
        Ok(Planning {
            network: &*self.network,
            stages: self.network.first_rows(SAMPLED_TOKENS.min(self.scored_rows))?,
            states: states.map(|state| state.matrix(0)).collect(),
            first_guess: &[],
            weights: None,
            tactics: tactics(stages),
            outlook: reference.predictions.as_ref().map(|predictions| Outlook {
                positions: predictions.tops.len(),
                change_rate: predictions.change_rate(),
                perplexity: reference.figures.perplexity,
            }),
        })
    }
}

struct ReferencePass {
    /// The scored rows of each stage's output.
    states: Vec<Arc<Tensor>>,
    output: Arc<Tensor>,
    predictions: Option<Predictions>,
    figures: ReferenceFigures,
}

impl ReferencePass {
    fn of(inference: &Inference) -> Result<Self> {
        let (stages, mut states) = (inference.network.stages(Form::Exact)?, Vec::new());
        let output = inference.pass(&stages, None, "reference", |_, state| states.push(state))?;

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

    /// Scores the last stage's output.
    fn score(&self, output: Arc<Tensor>, columns: &Columns, keys: &mut ModelKeys) -> Accuracy {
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
