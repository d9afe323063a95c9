//! What every variant of a run shares: the model, its inputs, and the stages that run.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::inputs::{DenoisingStep, made_up_context, read_context, redrawn};
use super::tap_folder::TapFolder;
use super::tap_map::Tap;
use crate::host_memory;
use crate::models::dit::{Architecture, Dit, DitModel, DitStage, Layer};
use crate::precision::Blocks;
use crate::record::{ModelSummary, fields};

/// Each timestep keeps its own references for every block.
const MAX_TIMESTEPS: usize = 16;
/// GR00T divides the denoising interval into this many timesteps.
const TIMESTEP_BUCKETS: u32 = 1000;

/// Where the weights and taps come from. What is absent is made up from the seed.
#[derive(Debug, Clone, Default)]
pub struct DitSources {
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

pub struct DitProblem {
    pub dit: Dit,
    pub steps: Vec<DenoisingStep>,
    pub blocks: Blocks,
    /// The chosen blocks, then the head if a chain reaches it.
    pub stages: Vec<DitStage>,
    pub chain: bool,
    pub(super) golden: Option<TapFolder>,
    pub(super) golden_bf16: Option<TapFolder>,
}

impl DitProblem {
    /// Reads the inputs and checks every shape, without reading the blocks' weights. GR00T's policy
    /// casts its weights to bf16, so the reference must too if the taps are `of_a_policy`.
    pub fn open(sources: &DitSources, scope: &Scope, of_a_policy: bool) -> Result<Self> {
        let first_wanted = scope.blocks.as_ref().and_then(|blocks| blocks.0.first());
        let mut model = match &sources.checkpoint {
            Some(name) => DitModel::open(name, first_wanted.copied().unwrap_or(0))?,
            None => DitModel::made_up(sources.seed),
        };
        model.casts_to_bf16 = of_a_policy && sources.golden.is_some();
        // The timestep encoder runs before a job can check the whole.
        let encoder_bytes = 3 * model.architecture.width().pow(2) * size_of::<f32>();
        host_memory::ensure_room(encoder_bytes, "the DiT's timestep encoder")?;
        let chain = scope.chain || (scope.timesteps.is_some() && scope.blocks.is_none());
        let blocks = choose_blocks(scope, chain, model.architecture.blocks)?;
        let mut stages: Vec<DitStage> = blocks.0.iter().copied().map(DitStage::Block).collect();
        let reaches_the_end = blocks.0.contains(&(model.architecture.blocks - 1));
        if chain && reaches_the_end && model.architecture.output_width.is_some() {
            stages.push(DitStage::Head);
        }

        let golden = sources.golden.as_deref().map(TapFolder::open).transpose()?;
        let golden_bf16 = sources.golden_bf16.as_deref().map(TapFolder::open).transpose()?;
        ensure!(
            golden.is_some() || golden_bf16.is_none(),
            "--golden-bf16 needs --golden, which holds the inputs of that run"
        );
        let context = match &golden {
            Some(taps) => read_context(taps, &model.architecture)?,
            None => made_up_context(&model.architecture, sources.seed),
        };
        let step = |timestep| match &golden {
            Some(taps) => DenoisingStep::read(taps, &model, timestep),
            None => DenoisingStep::made_up(&model, timestep, sources.seed),
        };
        let steps: Vec<DenoisingStep> =
            choose_timesteps(scope, &model)?.into_iter().map(step).collect::<Result<_>>()?;
        let embeddings = steps.iter().map(|step| step.temb.clone()).collect();
        let dit = Dit::new(model, context, steps[0].input.rows(), embeddings);
        let problem = Self { dit, steps, blocks, stages, chain, golden, golden_bf16 };
        for stage in problem.referenced_stages() {
            Layer::all_in(stage).try_for_each(|layer| problem.dit.model.check(layer))?;
            problem.check_some_key_is_visible(stage)?;
        }
        Ok(problem)
    }

    /// The same problem on other inputs with the statistics of these, and so without taps.
    pub fn redrawn(mut self, seed: u64) -> Self {
        self.dit.context.tokens = redrawn(&self.dit.context.tokens, seed, "held-out context");
        for step in &mut self.steps {
            (step.input, step.tapped_as) = (redrawn(&step.input, seed, "held-out input"), None);
        }
        Self { golden: None, golden_bf16: None, ..self }
    }

    pub fn architecture(&self) -> &Architecture {
        &self.dit.model.architecture
    }

    /// Whether the gate applies: a chain is judged by its end, and separate blocks each on their own.
    pub(super) fn is_judged(&self, stage: DitStage) -> bool {
        !self.chain || self.stages.last() == Some(&stage)
    }

    /// The chosen stages, and the blocks that the reference must run to reach one whose input has no tap.
    pub(super) fn referenced_stages(&self) -> Vec<DitStage> {
        let is_tapped = |block: usize, step: &DenoisingStep| {
            let name = |step| Tap::Out.name_in(step, DitStage::Block(block), self.architecture());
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
        let head = self.stages.last().filter(|&&stage| stage == DitStage::Head);
        blocks.into_iter().map(DitStage::Block).chain(head.copied()).collect()
    }

    fn check_some_key_is_visible(&self, stage: DitStage) -> Result<()> {
        let (DitStage::Block(block), Some(visible), Some(taps)) =
            (stage, self.dit.visible(stage), &self.golden)
        else {
            return Ok(());
        };
        ensure!(
            visible.contains(&true),
            "the masks hide every key from block {block}, which attends to valid {} tokens: see {} and {}",
            self.architecture().attends(block),
            taps.describe(&Tap::ValidMask.name(0)),
            taps.describe(&Tap::ImageMask.name(0)),
        );
        Ok(())
    }

    /// What is generated rather than read from the user's files.
    pub fn made_up(&self) -> Vec<String> {
        [(self.dit.model.is_made_up(), "weights"), (self.golden.is_none(), "inputs")]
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
            rows: self.dit.rows,
            context_tokens: self.dit.context.tokens.rows(),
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

fn choose_timesteps(scope: &Scope, model: &DitModel) -> Result<Vec<Option<u32>>> {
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
