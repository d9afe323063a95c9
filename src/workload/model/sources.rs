//! Opening the model that a source names, with its input.

use anyhow::{Context, Result, bail, ensure};

use super::inference::{Columns, Inference};
use super::subject::WholeModel;
use crate::models::dit::{DitModel, MAX_TOKENS};
use crate::models::source::{N1_7, config_of, is_built_in, local_weights};
use crate::models::transformer::gr00t::{self, Part};
use crate::models::transformer::input::{Input, Source};
use crate::models::transformer::{Head, Model, Prefill, Transformer};
use crate::models::{Config, Form, Network};
use crate::workload::dit::{DitProblem, DitSources, Scope};
use crate::workload::policy::{FrameShare, PolicyInput, PolicySources};

/// A decoder that is only timed gets this many rows, unless the user says.
const USUAL_ROWS: usize = 512;
/// N1.6's backbone gives its DiT this many tokens.
const USUAL_CONTEXT_ROWS: usize = 116;
const EMBEDDINGS: &str = "the embeddings, which the host computes";
const MODULATION: &str = "the DiT's timestep embedding, scales and shifts, which the host computes";
const TRANSFERS: &str = "transfers between the host and the card";

#[derive(Clone, Copy)]
pub struct ModelSources<'a> {
    pub model: &'a str,
    pub part: Option<Part>,
    /// Without an input the model is only timed, and its weights are not read.
    pub input: Option<Source<'a>>,
    pub rows: Option<usize>,
    /// Whether activations may leave the other tensors for L1.
    pub tries_l1: bool,
    pub policy: &'a PolicyInput,
    pub share: FrameShare,
    /// A policy's noise follows from this.
    pub seed: u64,
}

impl ModelSources<'_> {
    pub fn open(self) -> Result<WholeModel> {
        let (name, config) = (self.model, config_of(self.model)?);
        let is_gr00t = gr00t::is_described_by(&config);
        let (is_whole, is_dit) =
            (is_gr00t && self.part.is_none(), is_gr00t && self.part == Some(Part::Dit));
        let is_tower = config.model_type() == N1_7 && self.part == Some(Part::Vision);
        if let Some(flag) = self.policy.stated_flag(is_tower).filter(|_| !is_whole) {
            let why = if is_gr00t { "with no --part" } else { "and the config describes none" };
            bail!("{flag} is for a whole GR00T, {why}");
        }
        let Self { model, input, policy: stated, share, rows, seed, .. } = self;
        let policy = PolicySources { model, config: &config, input, stated, share, rows, seed };
        let mut model = match self.input {
            _ if is_whole => policy.whole()?,
            _ if is_tower => policy.tower()?,
            Some(_) if is_built_in(name) => {
                bail!(
                    "{name} has no weights for a --part; add --no-check for its times, or name a checkpoint"
                )
            }
            Some(source) if is_dit => self.dit(source)?,
            Some(source) => self.transformer(source, &config)?,
            None => self.timed(&config).with_context(|| format!("cannot use {name}"))?,
        };
        model.left_out.push(TRANSFERS.into());
        model.stages.iter_mut().for_each(|stage| stage.tries_l1 &= self.tries_l1);
        Ok(model)
    }

    fn transformer(self, source: Source, config: &Config) -> Result<WholeModel> {
        let model = Model::open(self.model, config, self.part)?;
        let (given, input_notes) = model.input(source, self.rows)?;
        let embedded = model.embed(&given)?;
        let (scored_rows, text) = match given {
            Input::Ids { ids, is_text, fresh } => {
                (fresh, is_text.then(|| ids.into_iter().take(fresh).collect()))
            }
            Input::Pixels(_) => (embedded.rows(), None),
        };
        let is_made_up = matches!(source, Source::Sample { .. }) && text.is_none();
        let columns = match model.transformer.head {
            Head::None | Head::Unnormed => Columns::Features,
            Head::Lm { .. } => Columns::Tokens { text },
            Head::Classifier { classes: 1 } => Columns::Score,
            Head::Classifier { .. } => {
                Columns::Classes { labels: config.get(&["id2label"])?.unwrap_or_default() }
            }
        };
        let mut notes = [model.notes.clone(), input_notes].concat();
        if let count @ 2.. = embedded.batch() {
            notes.push(format!("the {count} inputs run one at a time, and times are those of one"));
        }
        let prefill = Prefill::of(model, embedded.rows())?;
        let mut model = of_prefill(&prefill)?;
        model.notes.extend(notes);
        model.made_up.extend(is_made_up.then(|| "inputs".into()));
        model.scorer = Some(Inference::boxed(prefill, embedded, Some(scored_rows), columns));
        Ok(model)
    }

    fn dit(self, source: Source) -> Result<WholeModel> {
        let (golden, seed) = match source {
            Source::Tensors(taps) => (Some(taps.into()), 0),
            Source::Sample { seed, .. } => (None, seed),
            _ => bail!(
                "the DiT reads no text or image; --inputs gives it taps, as dit-block's --golden does"
            ),
        };
        let sources =
            DitSources { checkpoint: Some(self.model.into()), golden, golden_bf16: None, seed };
        let problem = DitProblem::open(&sources, &Scope { chain: true, ..Scope::default() }, true)?;
        let (made_up, DitProblem { dit, mut steps, .. }) = (problem.made_up(), problem);
        let rows = dit.rows;
        ensure!(
            self.rows.is_none_or(|stated| stated == rows),
            "the DiT's input has {rows} rows; --rows sets them only with --no-check"
        );
        let mut model = of_dit(&dit.model, [rows, dit.context.tokens.rows()])?;
        if !made_up.is_empty() {
            model.notes.push("the input is a built-in sample; --inputs gives your own taps".into());
        }
        let scorer = Inference::boxed(dit, steps.remove(0).input, None, Columns::Features);
        Ok(WholeModel { scorer: Some(scorer), made_up, ..model })
    }

    fn timed(self, config: &Config) -> Result<WholeModel> {
        let Self { model: name, part, rows, .. } = self;
        let is_gr00t = gr00t::is_described_by(config);
        let stored = if is_gr00t { local_weights(name) } else { None };
        if is_gr00t && part == Some(Part::Dit) {
            let model = match stored {
                Some(_) => DitModel::open(name, 0)?,
                None => DitModel::described_by(config)?,
            };
            let rows = rows.unwrap_or(model.architecture.usual_rows);
            ensure!(
                rows <= MAX_TOKENS,
                "the DiT takes at most {MAX_TOKENS} rows and as many tokens"
            );
            return of_dit(&model, [rows, USUAL_CONTEXT_ROWS]);
        }
        let transformer = Transformer::of(config, part, stored.as_ref())?;
        let usual = if is_gr00t { USUAL_CONTEXT_ROWS } else { USUAL_ROWS };
        let rows = rows.or(transformer.image_rows()).unwrap_or(usual);
        transformer.check_tokens(rows)?;
        of_prefill(&Prefill::unloaded(transformer, rows))
    }
}

fn of_prefill(prefill: &Prefill) -> Result<WholeModel> {
    let (&Transformer { family, layers, width, causal, .. }, rows) =
        (&prefill.transformer, prefill.rows);
    let not_decoding =
        "this is the prefill of one token, not a decoding step: no K/V cache is read";
    Ok(WholeModel {
        label: format!("{family}, {layers} layers of {width}, {rows} rows"),
        tokens: causal.then_some(rows),
        most_tokens: prefill.transformer.sliding_window,
        notes: Vec::from_iter((causal && rows == 1).then(|| not_decoding.into())),
        stages: prefill.stages(Form::Card)?,
        left_out: vec![EMBEDDINGS.into()],
        ..WholeModel::default()
    })
}

/// One denoising step, of these rows and context tokens. A block's branches are not read back.
fn of_dit(model: &DitModel, sizes: [usize; 2]) -> Result<WholeModel> {
    let (blocks, width) = (model.architecture.blocks, model.architecture.width());
    let stages = model.all_stages().map(|which| model.stage(which, sizes, Form::Card));
    let mut stages = stages.collect::<Result<Vec<_>>>()?;
    for stage in &mut stages {
        stage.graph.program.outputs.truncate(1);
        stage.counts_hoisted = true;
    }
    Ok(WholeModel {
        label: format!("one step of a DiT, {blocks} layers of {width}, {} rows", sizes[0]),
        notes: model.notes.clone(),
        stages,
        left_out: vec![MODULATION.into()],
        ..WholeModel::default()
    })
}
