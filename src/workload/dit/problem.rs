//! What every variant of a run shares: the model, its inputs, and the stages that run.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::golden::{Context, Step, Tap, TapFolder};
use crate::graph::{Blocks, Graph, Stage};
use crate::hardware::{Card, P150_GRID};
use crate::models::dit::{Architecture, Call, Dit, Keys, Layer, Model, Modulation, Weights};
use crate::precision::{Chooser, Variant};
use crate::record::{ModelSummary, fields};
use crate::tensor::Tensor;

/// Each timestep keeps its own references for every block.
const MAX_TIMESTEPS: usize = 16;
/// The goldens of every stage and timestep stay in memory; all of N1.6 at four timesteps takes 160 MB.
const MAX_GOLDEN_BYTES: usize = 8 << 30;
/// GR00T divides the denoising interval into this many timesteps.
const TIMESTEP_BUCKETS: u32 = 1000;

/// Where the weights and taps come from. What is absent is made up from the seed.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub checkpoint: Option<String>,
    pub golden: Option<PathBuf>,
    pub golden_bf16: Option<PathBuf>,
    pub seed: u64,
}

/// How much of the model runs.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// Blocks 0 and 1 when absent, or every block in a chain.
    pub blocks: Option<Blocks>,
    pub chain: bool,
    /// With no `blocks`, these imply the whole model in a chain.
    pub timesteps: Option<Vec<u32>>,
}

pub struct Problem {
    pub model: Model,
    pub context: Context,
    pub steps: Vec<Step>,
    pub blocks: Blocks,
    /// The chosen blocks, then the head if a chain reaches it.
    pub stages: Vec<Stage>,
    pub chain: bool,
    pub(super) golden: Option<TapFolder>,
    pub(super) golden_bf16: Option<TapFolder>,
}

impl Problem {
    /// Reads the inputs and checks every shape, without reading the blocks' weights.
    pub fn open(sources: &Sources, scope: &Scope) -> Result<Self> {
        let first_wanted = scope.blocks.as_ref().and_then(|blocks| blocks.0.first());
        let model = match &sources.checkpoint {
            Some(name) => Model::open(name, first_wanted.copied().unwrap_or(0))?,
            None => Model::made_up(sources.seed),
        };
        let chain = scope.chain || (scope.timesteps.is_some() && scope.blocks.is_none());
        let blocks = choose_blocks(scope, chain, model.architecture.blocks)?;
        let mut stages: Vec<Stage> = blocks.0.iter().copied().map(Stage::Block).collect();
        let reaches_the_end = blocks.0.contains(&(model.architecture.blocks - 1));
        if chain && reaches_the_end && model.architecture.output_width.is_some() {
            stages.push(Stage::Head);
        }

        let golden = sources.golden.as_deref().map(TapFolder::open).transpose()?;
        let golden_bf16 = sources.golden_bf16.as_deref().map(TapFolder::open).transpose()?;
        ensure!(
            golden.is_some() || golden_bf16.is_none(),
            "--golden-bf16 needs --golden, which holds the inputs of that run"
        );
        let context = match &golden {
            Some(taps) => Context::read(taps, &model.architecture)?,
            None => Context::made_up(&model.architecture, sources.seed),
        };
        let step = |timestep| match &golden {
            Some(taps) => Step::read(taps, &model, timestep),
            None => Step::made_up(&model, timestep, sources.seed),
        };
        let steps =
            choose_timesteps(scope, &model)?.into_iter().map(step).collect::<Result<_>>()?;
        let problem = Self { model, context, steps, blocks, stages, chain, golden, golden_bf16 };
        problem.check_golden_size()?;
        for stage in problem.referenced_stages() {
            Layer::all_in(stage).try_for_each(|layer| problem.model.check(layer))?;
            problem.check_some_key_is_visible(stage)?;
        }
        Ok(problem)
    }

    pub fn architecture(&self) -> &Architecture {
        &self.model.architecture
    }

    /// The action rows, without padding.
    pub fn rows(&self) -> usize {
        self.steps[0].input.rows()
    }

    /// Whether the gate applies: a chain is judged by its end, and separate blocks each on their own.
    pub(super) fn is_judged(&self, stage: Stage) -> bool {
        !self.chain || self.stages.last() == Some(&stage)
    }

    /// What a stage's attention reads, if that is the context.
    pub fn keys(&self, stage: Stage) -> Option<Keys<'_>> {
        let Stage::Block(block) = stage else { return None };
        let visible = self.context.visible(self.architecture().attends(block))?;
        Some(Keys { tokens: &self.context.tokens, visible })
    }

    pub(super) fn call<'a>(
        &'a self,
        stage: Stage,
        x: &'a Tensor,
        modulation: Option<&'a Modulation>,
    ) -> Call<'a> {
        Call { stage, x, rows: self.rows(), modulation, keys: self.keys(stage) }
    }

    /// A stage's graph for the reference, to which no setting or card makes a difference.
    pub(super) fn exact(&self, weights: &Weights, call: Call) -> Result<Graph> {
        let (variant, chooser) = (&Variant::default(), &Chooser::new(P150_GRID, Card::default()));
        Dit { model: &self.model, variant, chooser, weights: Some(weights) }.graph(&[call])
    }

    /// The chosen stages, and the blocks that the reference must run to reach one whose input has no tap.
    pub(super) fn referenced_stages(&self) -> Vec<Stage> {
        let is_tapped = |block: usize, step: &Step| {
            let name = |step| Tap::Out.name_in(step, Stage::Block(block), self.architecture());
            self.golden
                .as_ref()
                .zip(step.tapped_as)
                .is_some_and(|(taps, at)| taps.contains(&name(at)))
        };
        let mut blocks = self.blocks.0.clone();
        for block in (0..blocks.last().copied().unwrap_or(0)).rev() {
            if blocks.contains(&(block + 1))
                && !self.steps.iter().all(|step| is_tapped(block, step))
            {
                blocks.insert(block);
            }
        }
        let head = self.stages.last().filter(|&&stage| stage == Stage::Head);
        blocks.into_iter().map(Stage::Block).chain(head.copied()).collect()
    }

    fn check_golden_size(&self) -> Result<()> {
        // A block's input, its output and its two branches.
        let each = 4 * self.rows() * self.architecture().width() * size_of::<f32>();
        let bytes = each * self.stages.len() * self.steps.len();
        ensure!(
            bytes <= MAX_GOLDEN_BYTES,
            "the goldens would take {} GiB, above the limit of {}; run fewer blocks or timesteps",
            bytes.div_ceil(1 << 30),
            MAX_GOLDEN_BYTES >> 30
        );
        Ok(())
    }

    fn check_some_key_is_visible(&self, stage: Stage) -> Result<()> {
        let (Stage::Block(block), Some(keys), Some(taps)) = (stage, self.keys(stage), &self.golden)
        else {
            return Ok(());
        };
        ensure!(
            keys.visible.contains(&true),
            "the masks hide every key from block {block}, which attends to valid {} tokens: see {} and {}",
            self.architecture().attends(block),
            taps.describe(&Tap::ValidMask.name(0)),
            taps.describe(&Tap::ImageMask.name(0)),
        );
        Ok(())
    }

    /// What is generated rather than read from the user's files.
    pub fn made_up(&self) -> Vec<String> {
        [(self.model.is_made_up(), "weights"), (self.golden.is_none(), "inputs")]
            .into_iter()
            .filter(|&(is_made_up, _)| is_made_up)
            .map(|(_, what)| what.into())
            .collect()
    }

    /// The timesteps that were asked for.
    pub fn timesteps(&self) -> Option<Vec<u32>> {
        self.steps.iter().map(|step| step.timestep).collect()
    }

    /// What starts the report keys and saved names of a step: nothing for the first, then as `t250_`.
    pub(super) fn prefix(&self, step: usize) -> String {
        let timestep = self.steps[step].timestep.filter(|_| step > 0);
        timestep.map(|timestep| format!("t{timestep}_")).unwrap_or_default()
    }

    /// Names what runs, such as `blocks 0-31 chained at t=0,250`.
    pub fn label(&self) -> String {
        let chained = if self.chain { " chained" } else { "" };
        let at = self.timesteps().map(|all| format!(" at t={}", crate::names::List(all)));
        format!("blocks {}{chained}{}", self.blocks, at.unwrap_or_default())
    }

    /// The run as reports describe it.
    pub fn model_summary(&self) -> ModelSummary {
        ModelSummary {
            architecture: fields(self.architecture()),
            rows: self.rows(),
            context_tokens: self.context.tokens.rows(),
            blocks: self.blocks.to_string(),
            chain: self.chain,
            timesteps: self.timesteps(),
            stages: self.stages.iter().map(|&stage| self.architecture().key(stage)).collect(),
        }
    }
}

fn choose_blocks(scope: &Scope, chain: bool, depth: usize) -> Result<Blocks> {
    let Some(blocks) = &scope.blocks else {
        return Ok(Blocks((0..if chain { depth } else { depth.min(2) }).collect()));
    };
    if let Some(block) = blocks.0.range(depth..).next() {
        bail!("there is no block {block}: the model has {depth} blocks, 0-{}", depth - 1);
    }
    let has_gap = blocks.0.iter().skip(1).any(|block| !blocks.0.contains(&(block - 1)));
    ensure!(!(chain && has_gap), "--chain needs consecutive blocks, and {blocks} has a gap");
    Ok(blocks.clone())
}

fn choose_timesteps(scope: &Scope, model: &Model) -> Result<Vec<Option<u32>>> {
    let Some(timesteps) = &scope.timesteps else { return Ok(vec![None]) };
    ensure!(
        model.has_time_encoder,
        "--timesteps needs the timestep encoder, and the checkpoint has no {}.weight",
        model.key(Layer::TimeIn)
    );
    ensure!(
        (1..=MAX_TIMESTEPS).contains(&timesteps.len()),
        "there are {} timesteps; there must be from 1 to {MAX_TIMESTEPS}",
        timesteps.len()
    );
    for (place, timestep) in timesteps.iter().enumerate() {
        ensure!(*timestep <= TIMESTEP_BUCKETS, "timestep {timestep} is above {TIMESTEP_BUCKETS}");
        ensure!(!timesteps[..place].contains(timestep), "timestep {timestep} is given twice");
    }
    Ok(timesteps.iter().copied().map(Some).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Trace;
    use crate::ops::{Matrix, widen};
    use crate::tensor::random::Stream;

    #[test]
    fn gradients_agree_with_finite_differences_in_every_kind_of_stage() {
        let checkpoint = concat!(env!("CARGO_MANIFEST_DIR"), "/golden/dit/tiny/checkpoint");
        let sources = Sources { checkpoint: Some(checkpoint.into()), ..Sources::default() };
        let problem = Problem::open(&sources, &Scope { chain: true, ..Scope::default() }).unwrap();
        let random = |like: &Matrix, name: &str| {
            let value = |(row, col)| Stream::new(0, name).normal((row * like.ncols() + col) as u64);
            ndarray::Array2::from_shape_fn(like.raw_dim(), value).mapv(f64::from)
        };
        let Step { input, temb, .. } = &problem.steps[0];
        for &stage in &problem.stages {
            let modulation = problem.model.modulator(stage).unwrap()(temb);
            let call = problem.call(stage, input, Some(&modulation));
            let graph = problem.exact(&Weights::exact(), call).unwrap();
            let (x, trace) = (widen(input), |x| Trace::of(&graph, Some(x)).unwrap());
            let output = |x| trace(x).into_output().unwrap();
            let (probe, nudge) = (random(&output(x.clone()), "probe"), random(&x, "nudge") * 1e-6);
            let expected = ((output(&x + &nudge) - output(&x - &nudge)) * &probe).sum() / 2.0;
            let got = (&trace(x).backward(probe).unwrap()[&graph.entry.unwrap()] * nudge).sum();
            assert!((got / expected - 1.0).abs() < 1e-5, "{stage}: {got} against {expected}");
        }
    }
}
