//! What every variant of a run shares: the networks that a source names, and their input.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use super::action_head::ActionHead;
use crate::metrics::Measure;
use crate::models::transformer::gr00t::{self, Gr00t};
use crate::models::transformer::input::{self, Source};
use crate::models::transformer::{Head, Model, Prefill, Transformer, config_of};
use crate::models::{Config, Network, dit};
use crate::names;
use crate::tensor::Tensor;
use crate::tensor::files::Checkpoint;
use crate::workload::dit::{Problem, Scope, Sources as DitSources};

/// A decoder that is only timed gets this many rows, unless the user says.
const USUAL_ROWS: usize = 512;
/// N1.6's backbone gives its DiT this many tokens.
const USUAL_CONTEXT_ROWS: usize = 116;
const EMBEDDINGS: &str = "the embeddings, which the host computes";
const MODULATION: &str = "the DiT's timestep embedding, scales and shifts, which the host computes";
const TRANSFERS: &str = "transfers between the host and the card";

#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub model: &'a str,
    pub part: Option<gr00t::Part>,
    /// Without an input the model is only timed, and its weights are not read.
    pub input: Option<Source<'a>>,
    pub rows: Option<usize>,
}

#[derive(Default)]
pub struct Subject {
    /// It names what runs, such as `llama, 30 layers of 576, 512 rows`.
    pub label: String,
    /// A subject with an input has only one.
    pub(super) parts: Vec<Part>,
    pub(super) input: Option<Input>,
    /// The length of a decoder's input, and the sliding window that limits it.
    pub tokens: Option<usize>,
    pub most_tokens: Option<usize>,
    pub notes: Vec<String>,
    pub(super) made_up: Vec<String>,
    pub(super) left_out: Vec<String>,
}

pub(super) struct Part {
    /// A model that is one part is divided into its blocks and its head.
    pub name: Option<&'static str>,
    pub network: Box<dyn Network>,
    /// One inference runs it this often.
    pub calls: usize,
}

pub(super) struct Input {
    /// The first stage takes this, as `[sequences, rows, width]`.
    pub embedded: Arc<Tensor>,
    pub output: Output,
}

/// This says what the last stage's columns are.
pub enum Output {
    Features,
    /// The ids are there if they are those of a text.
    Tokens {
        text: Option<Vec<usize>>,
    },
    /// The config names each class under its number.
    Classes {
        labels: HashMap<String, String>,
    },
}

impl Output {
    pub fn is_logits(&self) -> bool {
        !matches!(self, Self::Features)
    }
}

impl Part {
    fn new(name: impl Into<Option<&'static str>>, network: impl Network + 'static) -> Self {
        Self { name: name.into(), network: Box::new(network), calls: 1 }
    }
}

impl Subject {
    pub fn open(sources: Sources) -> Result<Self> {
        let (name, config) = (sources.model, config_of(sources.model)?);
        let is_built_in = names::same(name, Gr00t::BUILT_IN) && !Path::new(name).exists();
        let is_dit = sources.part == Some(gr00t::Part::Dit) && Gr00t::is_described_by(&config);
        let mut subject = match sources.input {
            Some(_) if is_built_in => bail!(
                "{name} has no weights; add --no-check for its times, or name a checkpoint and a --part"
            ),
            Some(source) if is_dit => Self::dit(sources, source)?,
            Some(source) => Self::transformer(sources, source, &config)?,
            None => Self::timed(sources, &config).with_context(|| format!("cannot use {name}"))?,
        };
        subject.left_out.push(TRANSFERS.into());
        Ok(subject)
    }

    fn of_prefill(prefill: Prefill) -> Self {
        let Transformer { family, layers, width, .. } = prefill.transformer;
        Self {
            label: format!("{family}, {layers} layers of {width}, {} rows", prefill.rows),
            tokens: prefill.transformer.causal.then_some(prefill.rows),
            most_tokens: prefill.transformer.sliding_window,
            parts: vec![Part::new(None, prefill)],
            left_out: vec![EMBEDDINGS.into()],
            ..Self::default()
        }
    }

    fn of_action_head(head: ActionHead) -> Self {
        let (blocks, width) = (head.model.architecture.blocks, head.model.architecture.width());
        Self {
            label: format!("one step of a DiT, {blocks} layers of {width}, {} rows", head.rows),
            notes: head.model.notes.clone(),
            parts: vec![Part::new("dit", head)],
            left_out: vec![MODULATION.into()],
            ..Self::default()
        }
    }

    fn transformer(sources: Sources, source: Source, config: &Config) -> Result<Self> {
        let model = Model::open(sources.model, sources.part)?;
        let (given, input_notes) = model.input(source, sources.rows)?;
        let embedded = model.embed(&given)?;
        let embedded = Tensor::new(embedded.shape(), embedded.iter().map(|&x| x as f32).collect())?;
        let text = match given {
            input::Input::Ids { ids, is_text: true, .. } => Some(ids.into_iter().collect()),
            _ => None,
        };
        let is_made_up = matches!(source, Source::Sample { .. }) && text.is_none();
        let output = match model.transformer.head {
            Head::None => Output::Features,
            Head::Lm { .. } => Output::Tokens { text },
            Head::Classifier { .. } => {
                Output::Classes { labels: config.get(&["id2label"])?.unwrap_or_default() }
            }
        };
        let mut notes = [model.notes.clone(), input_notes].concat();
        if let count @ 2.. = embedded.batch() {
            notes.push(format!("the {count} inputs run one at a time, and times are those of one"));
        }
        let (transformer, rows) = (model.transformer.clone(), embedded.rows());
        Ok(Self {
            input: Some(Input { embedded: embedded.into(), output }),
            notes,
            made_up: is_made_up.then(|| "inputs".into()).into_iter().collect(),
            ..Self::of_prefill(Prefill { transformer, model: Some(model), rows })
        })
    }

    fn dit(sources: Sources, source: Source) -> Result<Self> {
        let (golden, seed) = match source {
            Source::Tensors(taps) => (Some(taps.into()), 0),
            Source::Sample { seed, .. } => (None, seed),
            _ => bail!(
                "the DiT reads no text or image; --inputs gives it taps, as dit-block's --golden does"
            ),
        };
        let checkpoint = Some(sources.model.into());
        let problem = Problem::open(
            &DitSources { checkpoint, golden, golden_bf16: None, seed },
            &Scope { chain: true, ..Scope::default() },
        )?;
        let (made_up, rows) = (problem.made_up(), problem.rows());
        ensure!(
            sources.rows.is_none_or(|stated| stated == rows),
            "the DiT's input has {rows} rows; --rows sets them only with --no-check"
        );
        let Problem { model, context, mut steps, .. } = problem;
        let (step, context_rows) = (steps.remove(0), context.tokens.rows());
        let input = Input { embedded: step.input.clone().into(), output: Output::Features };
        let head = ActionHead { model, rows, context_rows, inputs: Some((context, step)) };
        let mut subject = Self { input: Some(input), made_up, ..Self::of_action_head(head) };
        if !subject.made_up.is_empty() {
            subject
                .notes
                .push("the input is a built-in sample; --inputs gives your own taps".into());
        }
        Ok(subject)
    }

    fn timed(Sources { model: name, part, rows, .. }: Sources, config: &Config) -> Result<Self> {
        // GR00T's config lacks most sizes, and weights that are on this machine show them for free.
        let is_gr00t = Gr00t::is_described_by(config);
        let open = || {
            let warn = |error: &_| {
                log::warn!("{error:#}; N1.6's sizes stand in for those that the config lacks")
            };
            Checkpoint::open(name).inspect_err(warn).ok()
        };
        let stored = (is_gr00t && Path::new(name).is_dir()).then(open).flatten();
        let action_head = |rows: Option<usize>, context_rows| {
            let model = match stored {
                Some(_) => dit::Model::open(name, 0)?,
                None => dit::Model::described_by(config)?,
            };
            let rows = rows.unwrap_or(model.architecture.usual_rows);
            let most = dit::MAX_TOKENS;
            ensure!(
                rows.max(context_rows) <= most,
                "the DiT takes at most {most} rows and {most} tokens"
            );
            anyhow::Ok(ActionHead { model, rows, context_rows, inputs: None })
        };
        match part {
            Some(gr00t::Part::Dit) if is_gr00t => {
                Ok(Self::of_action_head(action_head(rows, USUAL_CONTEXT_ROWS)?))
            }
            None if is_gr00t => {
                let Gr00t { vision, projector, llm, denoising_steps: calls } =
                    Gr00t::of(config, stored.as_ref(), rows)?;
                let head = action_head(None, llm.rows)?;
                let (patches, tokens, actions) = (vision.rows, llm.rows, head.rows);
                Ok(Self {
                    label: format!(
                        "GR00T N1.6, {patches} patches, {tokens} tokens, {calls} steps of {actions} rows"
                    ),
                    parts: vec![
                        Part::new("vision", vision),
                        Part::new("projector", projector),
                        Part::new("llm", llm),
                        Part { calls, ..Part::new("dit", head) },
                    ],
                    left_out: Gr00t::LEFT_OUT
                        .iter()
                        .chain([&MODULATION])
                        .map(|&what| what.into())
                        .collect(),
                    ..Self::default()
                })
            }
            _ => {
                let transformer = Transformer::of(config, part, stored.as_ref())?;
                let usual = if is_gr00t { USUAL_CONTEXT_ROWS } else { USUAL_ROWS };
                let rows = rows.or(transformer.image_rows()).unwrap_or(usual);
                transformer.check_tokens(rows)?;
                Ok(Self::of_prefill(Prefill { transformer, model: None, rows }))
            }
        }
    }

    /// Replaces the label with the input's `name` and length.
    pub fn named(self, name: &str) -> Self {
        let size = self.tokens.map(|tokens| format!(" of {tokens} tokens")).unwrap_or_default();
        Self { label: format!("{name}{size}"), ..self }
    }

    /// Returns the network that the input goes through.
    pub fn network(&self) -> &dyn Network {
        &*self.parts[0].network
    }

    /// Returns the number of blocks in the deepest part.
    pub(super) fn depth(&self) -> usize {
        let stages = self.parts.iter().flat_map(|part| part.network.stages());
        stages.filter_map(|stage| stage.block()).max().map_or(0, |last| last + 1)
    }

    /// Says why a run has no figure for `measure`, if it has none.
    pub fn lacks(&self, measure: Measure) -> Option<&'static str> {
        match (measure, &self.input.as_ref()?.output) {
            (Measure::Kl | Measure::Top1Agreement | Measure::Perplexity, Output::Features) => {
                Some("for a model that gives no logits")
            }
            (Measure::Perplexity, Output::Tokens { text: Some(ids) }) if ids.len() > 1 => None,
            (Measure::Perplexity, _) => Some("without a text of two tokens or more"),
            _ => None,
        }
    }

    /// Hashes all that is read: the configs, the weights and the input.
    pub(super) fn identity(&self) -> Result<Value> {
        let parts = self.parts.iter().map(|part| Ok(json!([part.network.identity()?, part.calls])));
        let input = self
            .input
            .as_ref()
            .map(|input| json!([input.embedded.checksum(), self.lacks(Measure::Perplexity)]));
        Ok(json!([parts.collect::<Result<Vec<_>>>()?, input]))
    }
}
