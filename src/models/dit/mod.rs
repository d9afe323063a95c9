//! GR00T's diffusion transformer. Its weights are read or made up one layer at a time, so that the
//! model is never held whole.

mod architecture;
mod config;
mod graph;
mod host;
mod made_up;
mod weights;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

pub use architecture::{Architecture, Attends, MAX_TOKENS};

pub use graph::Keys;
pub use graph::{Call, Dit};
pub use host::Modulation;
pub use weights::Weights;

use self::config::DitConfig;
use super::Config;
use super::linear::Linear;
use super::prefix::choose_prefix;
use crate::graph::{Projection, Stage};
use crate::tensor::Tensor;
use crate::tensor::files::{Checkpoint, ensure_finite};

/// Where GR00T's checkpoints keep the DiT.
const USUAL_PREFIX: &str = "action_head.model.";
const BLOCKS_MODULE: &str = "transformer_blocks.";
/// The size of the sinusoidal embedding that the timestep encoder reads.
pub const TIME_CHANNELS: usize = 256;

/// One of the model's linear layers.
#[derive(Debug, Clone, Copy)]
pub enum Layer {
    /// Turns the timestep embedding into a stage's scale and shift.
    Modulation(Stage),
    /// Never the fused `Qkv`, which no checkpoint holds.
    Projection(Stage, Projection),
    TimeIn,
    TimeOut,
}

impl Layer {
    pub const TIME_ENCODER: [Self; 2] = [Self::TimeIn, Self::TimeOut];

    fn module(self) -> String {
        let (stage, name) = match self {
            Self::TimeIn => return "timestep_encoder.timestep_embedder.linear_1".into(),
            Self::TimeOut => return "timestep_encoder.timestep_embedder.linear_2".into(),
            Self::Modulation(Stage::Head) => (Stage::Head, "proj_out_1"),
            Self::Modulation(stage) => (stage, "norm1.linear"),
            Self::Projection(stage, projection) => match projection {
                Projection::Q | Projection::Qkv => (stage, "attn1.to_q"),
                Projection::K => (stage, "attn1.to_k"),
                Projection::V => (stage, "attn1.to_v"),
                Projection::Out => (stage, "attn1.to_out.0"),
                Projection::Ff1 => (stage, "ff.net.0.proj"),
                Projection::Ff2 => (stage, "ff.net.2"),
                Projection::Head => (stage, "proj_out_2"),
            },
        };
        match stage {
            Stage::Block(block) => format!("{BLOCKS_MODULE}{block}.{name}"),
            Stage::Head => name.into(),
        }
    }

    /// The layers of a stage.
    pub fn all_in(stage: Stage) -> impl Iterator<Item = Self> {
        let projections = stage.layers().iter().map(move |&part| Self::Projection(stage, part));
        [Self::Modulation(stage)].into_iter().chain(projections)
    }
}

enum Source {
    Files { checkpoint: Box<Checkpoint>, name: String },
    MadeUp { seed: u64 },
}

pub struct Model {
    pub architecture: Architecture,
    pub has_time_encoder: bool,
    /// What the user should know about how the model was read.
    pub notes: Vec<String>,
    source: Source,
    prefix: String,
}

impl Model {
    /// All of N1.6, at its real sizes.
    pub fn made_up(seed: u64) -> Self {
        Self {
            architecture: Architecture::N1_6,
            has_time_encoder: true,
            notes: Vec::new(),
            source: Source::MadeUp { seed },
            prefix: USUAL_PREFIX.into(),
        }
    }

    /// Returns a model that has these sizes, for graphs that need no values.
    pub fn of_sizes(architecture: Architecture) -> Result<Self> {
        architecture.check_limits()?;
        Ok(Self { architecture, ..Self::made_up(0) })
    }

    /// Takes the sizes from a GR00T config. The weights are made up, so the model is only timed.
    pub fn described_by(config: &Config) -> Result<Self> {
        let config = DitConfig::of(config).context("its config does not describe a DiT")?;
        let notes = config.unmodelled_positions()?.into_iter().collect();
        Ok(Self { notes, ..Self::of_sizes(config.architecture()?)? })
    }

    /// Opens a checkpoint. Sizes are read near block `wanted`, so that no other shard is fetched.
    pub fn open(name: &str, wanted: usize) -> Result<Self> {
        let checkpoint = Checkpoint::open(name)?;
        let keys = checkpoint.names();
        let prefix = find_prefix(&keys).with_context(|| format!("cannot use {name}"))?;
        let block_of = |key: &String| {
            let rest = key.strip_prefix(&prefix)?.strip_prefix(BLOCKS_MODULE)?;
            rest.split('.').next()?.parse::<usize>().ok()
        };
        let Some(last_block) = keys.iter().filter_map(block_of).max() else {
            bail!("{name} holds no DiT: no key starts with {USUAL_PREFIX}{BLOCKS_MODULE}0.");
        };
        let key = |layer: Layer| format!("{prefix}{}.weight", layer.module());
        let matrix = |layer: Layer| -> Result<[usize; 2]> {
            let shape = shape_in(&checkpoint, name, &key(layer))?;
            let matrix = shape.as_slice().try_into().ok();
            matrix.with_context(|| {
                format!("{name}: {} has shape {shape:?}, not [out, in]", key(layer))
            })
        };
        // Even blocks have every size, the context's too.
        let sample =
            |part| matrix(Layer::Projection(Stage::Block(wanted.min(last_block) & !1), part));
        let [
            [q_out, q_in],
            [_, k_in],
            [_, v_in],
            [o_out, o_in],
            [ff1_out, ff1_in],
            [ff2_out, ff2_in],
        ] = [
            sample(Projection::Q)?,
            sample(Projection::K)?,
            sample(Projection::V)?,
            sample(Projection::Out)?,
            sample(Projection::Ff1)?,
            sample(Projection::Ff2)?,
        ];
        let width = commonest(&[q_out, q_in, o_out, o_in, ff1_in, ff2_out]);
        let (config, held) = (checkpoint.config()?, last_block.saturating_add(1));
        let read_config = || {
            let config = config.as_ref().map(Config::new).transpose()?;
            let Some(config) = config.as_ref().and_then(DitConfig::of) else { return Ok(None) };
            if let Some(reason) = config.unmodelled_positions()? {
                bail!(reason);
            }
            config.architecture().map(Some)
        };
        let stated =
            read_config().with_context(|| format!("cannot use the config.json of {name}"))?;
        let mut notes = Vec::new();
        let stated = stated.unwrap_or_else(|| {
            let usual = Architecture::N1_6;
            notes.push(format!(
                "{name} has no config.json of a DiT: assuming heads of {} and N1.6's attention schedule",
                usual.head_dim
            ));
            Architecture { blocks: held, heads: width / usual.head_dim, context_width: k_in, ..usual }
        });
        let Architecture { blocks, heads, head_dim, .. } = stated;
        ensure!(
            stated.width() == width,
            "the tensors of {name} are {width} wide, which is not {heads} heads of {head_dim}; \
             `num_attention_heads` and `attention_head_dim` in config.json must say how they are split"
        );
        if held > blocks {
            notes.push(format!("{name} has more blocks than the {blocks} that its config runs"));
        }
        let head = Layer::Projection(Stage::Head, Projection::Head);
        let has = |layer: Layer| checkpoint.contains(&key(layer));
        let has_head = Layer::all_in(Stage::Head).any(has);
        let architecture = Architecture {
            feed_forward: commonest(&[ff1_out, ff2_in, width.saturating_mul(4)]),
            context_width: commonest(&[k_in, v_in, stated.context_width]),
            output_width: has_head.then(|| matrix(head)).transpose()?.map(|[outputs, _]| outputs),
            ..stated
        };
        architecture.check_limits().with_context(|| format!("cannot use {name}"))?;
        Ok(Self {
            architecture,
            has_time_encoder: Layer::TIME_ENCODER.into_iter().any(has),
            notes,
            source: Source::Files { checkpoint: Box::new(checkpoint), name: name.into() },
            prefix,
        })
    }

    pub fn is_made_up(&self) -> bool {
        matches!(self.source, Source::MadeUp { .. })
    }

    /// Tells these weights from any others, wherever they are stored.
    pub fn identity(&self) -> Value {
        match &self.source {
            Source::Files { checkpoint, .. } => {
                json!([checkpoint.fingerprint(), self.architecture])
            }
            Source::MadeUp { .. } => json!("made up"),
        }
    }

    fn shape(&self, layer: Layer) -> [usize; 2] {
        let width = self.architecture.width();
        match layer {
            Layer::Modulation(_) => [2 * width, width],
            Layer::Projection(stage, projection) => self.architecture.shape(stage, projection),
            Layer::TimeIn => [width, TIME_CHANNELS],
            Layer::TimeOut => [width, width],
        }
    }

    /// The checkpoint's name for a layer, without `.weight` or `.bias`.
    pub fn key(&self, layer: Layer) -> String {
        format!("{}{}", self.prefix, layer.module())
    }

    /// Checks that a layer is there in the right shape, without reading its values.
    pub fn check(&self, layer: Layer) -> Result<()> {
        let Source::Files { checkpoint, name } = &self.source else { return Ok(()) };
        let matrix = self.shape(layer);
        for (kind, expected) in [("weight", &matrix[..]), ("bias", &matrix[..1])] {
            let key = format!("{}.{kind}", self.key(layer));
            let shape = shape_in(checkpoint, name, &key)?;
            ensure!(shape == expected, "{name}: {key} has shape {shape:?}; expected {expected:?}");
        }
        Ok(())
    }

    pub fn linear(&self, layer: Layer) -> Result<Linear> {
        self.check(layer)?;
        let key = self.key(layer);
        let (checkpoint, name) = match &self.source {
            Source::MadeUp { seed } => {
                let shape = self.shape(layer);
                return Ok(made_up::linear(&made_up::outputs(&key, shape, *seed), shape[1]));
            }
            Source::Files { checkpoint, name } => (checkpoint, name),
        };
        let read = |kind: &str| -> Result<Tensor> {
            let tensor = checkpoint.read(&format!("{key}.{kind}"))?;
            ensure_finite(&tensor, format!("{key}.{kind} in {name}"))?;
            Ok(tensor)
        };
        Ok(Linear { weight: read("weight")?, bias: read("bias")?.into_data() })
    }
}

/// Each size is stated several times. With the commonest taken, an error names the one odd tensor.
fn commonest(sizes: &[usize]) -> usize {
    let count = |size: &usize| sizes.iter().filter(|&other| other == size).count();
    sizes.iter().copied().rev().max_by_key(count).unwrap_or(0)
}

fn shape_in(checkpoint: &Checkpoint, name: &str, key: &str) -> Result<Vec<usize>> {
    ensure!(checkpoint.contains(key), "{name}: the checkpoint key {key} is missing");
    checkpoint.shape(key)
}

/// The prefix differs in a DiT that was saved alone, or inside a training wrapper.
fn find_prefix(keys: &[String]) -> Result<String> {
    let adaptive_norms = keys.iter().filter(|key| key.ends_with(".norm1.linear.weight"));
    let found = adaptive_norms.filter_map(|key| Some(key.split_once(BLOCKS_MODULE)?.0));
    Ok(choose_prefix(found, &[USUAL_PREFIX, ""])?.unwrap_or(USUAL_PREFIX).into())
}
