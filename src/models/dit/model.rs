//! A DiT's weights, which are read or made up one layer at a time, so that it is never held whole.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::architecture::Architecture;
use super::config::DitConfig;
use super::layers::{BLOCKS_MODULE, DitProjection, DitStage, Layer, TIME_CHANNELS};
use super::made_up;
use crate::graph::{StoredTensor, Weight};
use crate::models::Config;
use crate::models::network::Form;
use crate::models::prefix::choose_prefix;
use crate::models::source::completed;
use crate::models::weights::laid_out;
use crate::tensor::Tensor;
use crate::tensor::files::{Checkpoint, ensure_finite};

/// Where GR00T's checkpoints keep the DiT.
const USUAL_PREFIX: &str = "action_head.model.";

enum WeightSource {
    Files { checkpoint: Box<Checkpoint>, name: String },
    MadeUp { seed: u64 },
}

pub struct DitModel {
    pub architecture: Architecture,
    pub has_time_encoder: bool,
    /// What the user should know about how the model was read.
    pub notes: Vec<String>,
    /// Whether stored values are rounded to bf16 as they are read.
    pub casts_to_bf16: bool,
    has_cast_a_value: Cell<bool>,
    source: WeightSource,
    prefix: String,
}

impl DitModel {
    /// All of N1.6, at its real sizes.
    pub fn made_up(seed: u64) -> Self {
        Self {
            architecture: Architecture::N1_6,
            has_time_encoder: true,
            notes: Vec::new(),
            casts_to_bf16: false,
            has_cast_a_value: Cell::new(false),
            source: WeightSource::MadeUp { seed },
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
            |part| matrix(Layer::Projection(DitStage::Block(wanted.min(last_block) & !1), part));
        let [
            [q_out, q_in],
            [_, k_in],
            [_, v_in],
            [o_out, o_in],
            [ff1_out, ff1_in],
            [ff2_out, ff2_in],
        ] = [
            sample(DitProjection::Q)?,
            sample(DitProjection::K)?,
            sample(DitProjection::V)?,
            sample(DitProjection::Out)?,
            sample(DitProjection::Ff1)?,
            sample(DitProjection::Ff2)?,
        ];
        let width = commonest(&[q_out, q_in, o_out, o_in, ff1_in, ff2_out]);
        let (config, held) = (checkpoint.config()?, last_block.saturating_add(1));
        let read_config = || {
            let config = config.map(|json| completed(json, name)).transpose()?;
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
        let head = Layer::Projection(DitStage::Head, DitProjection::Head);
        let has = |layer: Layer| checkpoint.contains(&key(layer));
        let has_head = Layer::all_in(DitStage::Head).any(has);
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
            source: WeightSource::Files { checkpoint: Box::new(checkpoint), name: name.into() },
            prefix,
            ..Self::made_up(0)
        })
    }

    /// The start of its tensors' names.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn is_made_up(&self) -> bool {
        matches!(self.source, WeightSource::MadeUp { .. })
    }

    /// Tells these weights from any others, wherever they are stored.
    pub fn identity(&self) -> Value {
        match &self.source {
            WeightSource::Files { checkpoint, .. } => {
                json!([checkpoint.fingerprint(), self.architecture])
            }
            WeightSource::MadeUp { .. } => json!("made up"),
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
        let WeightSource::Files { checkpoint, name } = &self.source else { return Ok(()) };
        let matrix = self.shape(layer);
        for (kind, expected) in [("weight", &matrix[..]), ("bias", &matrix[..1])] {
            let key = format!("{}.{kind}", self.key(layer));
            let shape = shape_in(checkpoint, name, &key)?;
            ensure!(shape == expected, "{name}: {key} has shape {shape:?}; expected {expected:?}");
        }
        Ok(())
    }

    /// A layer's `[out, in]` weight and its bias.
    pub(super) fn linear(&self, layer: Layer) -> Result<[Tensor; 2]> {
        self.check(layer)?;
        let (key, shape) = (self.key(layer), self.shape(layer));
        let read = |kind, shape| self.read(&StoredTensor::new(format!("{key}.{kind}"), shape));
        Ok([read("weight", &shape[..])?, read("bias", &shape[..1])?])
    }

    pub(super) fn weight(&self, weight: &Weight, cols: usize, form: Form) -> Result<Tensor> {
        match self.source {
            WeightSource::MadeUp { seed } if weight.tensors[0].shape.len() == 2 => {
                Ok(made_up::laid_out(weight, seed))
            }
            _ => laid_out(weight, cols, form, |stored| self.read(stored)),
        }
    }

    fn read(&self, stored: &StoredTensor) -> Result<Tensor> {
        let (checkpoint, name) = match &self.source {
            WeightSource::MadeUp { seed } => return made_up::tensor(stored, *seed),
            WeightSource::Files { checkpoint, name } => (checkpoint, name),
        };
        let tensor = checkpoint.read(&stored.name)?;
        ensure_finite(&tensor, format!("{} in {name}", stored.name))?;
        if self.casts_to_bf16 && !tensor.is_bf16() {
            self.has_cast_a_value.set(true);
            return Ok(tensor.rounded_to_bf16());
        }
        Ok(tensor)
    }

    pub fn has_cast_a_value(&self) -> bool {
        self.has_cast_a_value.get()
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
