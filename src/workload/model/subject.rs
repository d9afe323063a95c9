//! A whole model as the subject of a network's job.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::scoring::{Columns, Inference, ReferencePass};
use super::{forecast, timing};
use crate::backend::{BackendError, Executor, TimingPlan};
use crate::graph::{Assessment, Graph};
use crate::hardware::BackendKind;
use crate::metrics::{Figure, Limits, Measure};
use crate::models::Form;
use crate::precision::plan::{Outlook, Tactics};
use crate::precision::{Findings, Lowering, Stage, Variant};
use crate::record::{Kind, ModelKeys, ModelResults, Results, Row, Status, VariantKeys};
use crate::sweep::gate::GateKind;
use crate::tensor::Tensor;
use crate::workload::Overview;
use crate::workload::network::{NamedOutputs, Planning, Subject, graph_bytes};

pub const DEFAULT_VARIANTS: &str = include_str!("../../../sweeps/model.toml");
/// Sensitivity is measured on at most this many tokens.
const SAMPLED_TOKENS: usize = 128;
/// Up to this many multiply-adds, a run takes so little time that no uniform variant is skipped.
const CHEAP_RUN: usize = 1 << 31;

/// Errors add up over a model's layers, so its gate is wider than one matmul's.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelGate;

impl GateKind for ModelGate {
    const DEFAULTS: &'static [Figure] = &[
        (Measure::Pcc, Some(0.99)),
        (Measure::RelL2, Some(0.15)),
        (Measure::Gain, None),
        (Measure::Kl, Some(0.02)),
        (Measure::Top1Agreement, None),
        (Measure::Perplexity, None),
    ];
}

#[derive(Default)]
pub struct WholeModel {
    /// It names what runs, such as `llama, 30 layers of 576, 512 rows`.
    pub label: String,
    /// The length of a decoder's input, and the sliding window that limits it.
    pub tokens: Option<usize>,
    pub most_tokens: Option<usize>,
    pub notes: Vec<String>,
    pub(super) made_up: Vec<String>,
    pub(super) left_out: Vec<String>,
    pub(super) stages: Vec<Stage>,
    /// Without this, the model is only timed.
    pub(super) inference: Option<Inference>,
    pub(super) reference: Option<ReferencePass>,
    pub(super) weights_identity: Value,
}

impl WholeModel {
    /// Says why a run has no figure for `measure`, if it has none.
    pub fn lacks(&self, measure: Measure) -> Option<&'static str> {
        use Measure::{Kl, Perplexity, Top1Agreement};
        match (measure, &self.inference.as_ref()?.columns) {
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

    fn scored(&self) -> Option<(&Inference, &ReferencePass)> {
        self.inference.as_ref().zip(self.reference.as_ref())
    }
}

fn as_saved(inference: &Inference, output: Arc<Tensor>) -> Result<NamedOutputs> {
    let shape = inference.output_shape(&output);
    let output = if shape == output.shape() {
        output
    } else {
        Tensor::clone(&output).reshape(shape)?.into()
    };
    Ok(vec![("output".into(), output)])
}

impl Subject for WholeModel {
    type Keys = ModelKeys;
    const SAVES_REFERENCE: bool = true;

    fn label(&self) -> String {
        self.label.clone()
    }

    fn stages(&self) -> &[Stage] {
        &self.stages
    }

    fn host_bytes(&self, saves_outputs: bool) -> usize {
        let Some(Inference { embedded, .. }) = &self.inference else { return 0 };
        let bytes =
            |stage: &Stage| embedded.batch() * stage.output[0] * stage.output[1] * size_of::<f32>();
        // The last output is held again by a variant, while it is scored, and while it is saved.
        let copies = self.stages.last().map_or(0, bytes) * if saves_outputs { 4 } else { 3 };
        self.stages.iter().map(bytes).sum::<usize>() + copies + graph_bytes(&self.stages)
    }

    fn prepare(&mut self) -> Result<()> {
        if let Some(inference) = &self.inference {
            self.reference = Some(ReferencePass::of(inference)?);
            // By now the reference has read, and so hashed, most of the weights.
            self.weights_identity = inference.network.identity()?;
        }
        Ok(())
    }

    fn describe(&self) -> Overview {
        let stages =
            self.stages.iter().map(|own| json!([own.graph.program, own.repeats, own.tries_l1]));
        let input = json!([self.input_checksum(), self.lacks(Measure::Perplexity)]);
        Overview {
            kind: Kind::Model,
            identity: json!([Vec::from_iter(stages), self.weights_identity, input]),
            made_up: self.made_up.clone(),
            notes: self.notes.clone(),
        }
    }

    fn forecast(
        &self,
        row: &mut Row<ModelKeys>,
        lowered: &[(Stage, Assessment)],
        lowering: &Lowering,
    ) {
        forecast::fill(
            &mut row.keys,
            &forecast::portions(lowered.iter().map(|own| &own.0)),
            lowering,
        );
        row.times = forecast::total(&row.keys.layers);
    }

    fn run(
        &self,
        row: &mut Row<ModelKeys>,
        lowered: &[Stage],
        executor: &mut dyn Executor,
        timing: TimingPlan,
        gate: &Limits,
    ) -> Result<NamedOutputs, BackendError> {
        let (platform, mut outputs) = (executor.platform().clone(), Vec::new());
        if let Some((inference, reference)) = self.scored() {
            let (keys, mut last) = (&mut *row.keys, None);
            let mut layers = keys.layers.iter_mut().filter(|layer| layer.part != forecast::HOISTED);
            let run = |stage: &Stage, graph: &Graph| {
                let outputs = executor.run(graph).map_err(|error| error.within(stage.place()))?;
                outputs.into_iter().next().context("the graph gave no output")
            };
            let output =
                inference.pass((lowered, Form::Card), &keys.variant, run, |depth, state| {
                    if let Some(layer) = layers.next().filter(|_| platform.computes()) {
                        layer.accuracy = reference.accuracy_by_token(depth, &state);
                        last = Some(state);
                    }
                })?;
            if let Some(last) = last {
                row.accuracy = reference.score(last, &inference.columns, keys);
                if let Some(reason) = gate.failure(&row.accuracy, &row.keys.figures()) {
                    row.fail(Status::Inaccurate, reason);
                }
                outputs = as_saved(inference, output)?;
            }
        }
        // Off silicon, a run without a check still shows whether ttnn takes the graphs.
        if platform.is_silicon()
            || platform.backend() == BackendKind::Device && self.inference.is_none()
        {
            timing::measure(row, lowered, executor, timing)?;
        }
        Ok(outputs)
    }

    fn reference_outputs(&self) -> Result<NamedOutputs> {
        self.scored()
            .map_or(Ok(Vec::new()), |(own, reference)| as_saved(own, reference.output.clone()))
    }

    fn results(&self, plan: Option<Findings>) -> Results {
        let reference = self.reference.as_ref().map(|reference| reference.figures.clone());
        Results::Model(Box::new(ModelResults { reference, left_out: self.left_out.clone(), plan }))
    }

    /// A run takes seconds, so there are few. They aim well below the budget, since another input
    /// has another error.
    fn planning(&self) -> Result<Planning<'_>> {
        let (inference, reference) = self.scored().context("a plan needs an input")?;
        let matmuls = self.stages.iter().flat_map(Stage::matmuls);
        let work: usize = matmuls.map(|(.., case)| case.m * case.k * case.n).sum();
        let hopeless = if work > CHEAP_RUN { 1.75 } else { f64::INFINITY };
        let bases = vec![Variant { name: "precise_matmuls".into(), ..Variant::default() }];
        let states = [&inference.embedded].into_iter().chain(&reference.states);
        Ok(Planning {
            network: &*inference.network,
            stages: inference.network.first_rows(SAMPLED_TOKENS.min(inference.scored_rows))?,
            states: states.map(|state| state.matrix(0)).collect(),
            tactics: Tactics {
                bases,
                mixes: 2,
                most_mixes: 4,
                aim: 0.85,
                near_enough: 0.75,
                hopeless,
            },
            outlook: reference.predictions.as_ref().map(|predictions| Outlook {
                positions: predictions.tops.len(),
                change_rate: predictions.change_rate(),
                perplexity: reference.figures.perplexity,
            }),
        })
    }

    fn input_checksum(&self) -> u32 {
        self.inference.as_ref().map_or(0, |inference| inference.embedded.checksum())
    }
}
