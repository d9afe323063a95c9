//! What the DiT is called with: read from taps, or made up.

use anyhow::Result;
use ndarray::Axis;

use super::tap_folder::TapFolder;
use super::tap_map::Tap;
use crate::metrics::Accuracy;
use crate::models::dit::{Architecture, BackboneTokens, DitModel};
use crate::ops::{narrow, widen};
use crate::tensor::Tensor;
use crate::tensor::random::Stream;

/// One camera's 81 tokens amid 35 of text, as N1.6's backbone gives them.
const MADE_UP_TOKENS: usize = 116;
const MADE_UP_IMAGE_TOKENS: std::ops::Range<usize> = 20..101;
/// How near a tap's timestep embedding must be to the encoder's to be of the same timestep.
const SAME_TIMESTEP_REL_L2: f64 = 2e-3;

pub fn made_up_context(architecture: &Architecture, seed: u64) -> BackboneTokens {
    BackboneTokens {
        tokens: normal([MADE_UP_TOKENS, architecture.context_width], seed, "dit context"),
        valid: vec![true; MADE_UP_TOKENS],
        image: (0..MADE_UP_TOKENS).map(|token| MADE_UP_IMAGE_TOKENS.contains(&token)).collect(),
    }
}

pub fn read_context(taps: &TapFolder, architecture: &Architecture) -> Result<BackboneTokens> {
    let tokens = taps.read(&Tap::Context.name(0), None, architecture.context_width)?;
    let mask = |tap: Tap| match architecture.attend_text_every_n_blocks {
        Some(_) => taps.read_mask(&tap.name(0), tokens.rows()),
        None => Ok(vec![true; tokens.rows()]),
    };
    Ok(BackboneTokens { valid: mask(Tap::ValidMask)?, image: mask(Tap::ImageMask)?, tokens })
}

/// New rows in which each column has the mean and the deviation that it has in `like`.
pub fn redrawn(like: &Tensor, seed: u64, name: &str) -> Tensor {
    let (given, noise) = (widen(like), normal([like.rows(), like.cols()], seed, name));
    let means = given.sum_axis(Axis(0)) / like.rows() as f64;
    narrow(&(widen(&noise) * given.std_axis(Axis(0), 0.0) + means))
}

/// One call of the DiT.
pub struct DenoisingStep {
    /// `None` if none was asked for, and the embedding is that of the taps' first step.
    pub timestep: Option<u32>,
    pub input: Tensor,
    pub temb: Tensor,
    /// The step whose taps are this call's golden, if any is.
    pub tapped_as: Option<usize>,
    /// The timestep encoder's output against the tap of it.
    pub temb_check: Option<Accuracy>,
}

impl DenoisingStep {
    pub fn made_up(model: &DitModel, timestep: Option<u32>, seed: u64) -> Result<Self> {
        let (rows, width) = (model.architecture.usual_rows, model.architecture.width());
        let temb = if timestep.is_some() || model.has_time_encoder {
            model.time_embedding(timestep.unwrap_or(0))?
        } else {
            normal([1, width], seed, "dit timestep embedding")
        };
        let input = normal([rows, width], seed, "dit input");
        Ok(Self { timestep, input, temb, tapped_as: None, temb_check: None })
    }

    /// Taps do not record their timestep, so a timestep's taps are found by its embedding.
    /// One that has none borrows the first step's input.
    pub fn read(taps: &TapFolder, model: &DitModel, timestep: Option<u32>) -> Result<Self> {
        let width = model.architecture.width();
        let tapped_temb = |step: usize| taps.read(&Tap::Temb.name(step), Some(1), width);
        let (temb, tapped_as, temb_check) = match timestep {
            None => (tapped_temb(0)?, Some(0), None),
            Some(timestep) => {
                let encoded = model.time_embedding(timestep)?;
                let mut nearest = (encoded.clone(), None, None);
                let mut distance = SAME_TIMESTEP_REL_L2;
                for step in (0..).take_while(|&step| taps.contains(&Tap::Temb.name(step))) {
                    let temb = tapped_temb(step)?;
                    let accuracy = Accuracy::of(encoded.data(), temb.data(), width);
                    if let Some(closer) = accuracy.rel_l2.filter(|&error| error < distance) {
                        (distance, nearest) = (closer, (temb, Some(step), Some(accuracy)));
                    }
                }
                nearest
            }
        };
        let first_input = taps.read(&Tap::Input.name(0), None, width)?;
        let input = match tapped_as {
            Some(step @ 1..) => {
                taps.read(&Tap::Input.name(step), Some(first_input.rows()), width)?
            }
            _ => first_input,
        };
        Ok(Self { timestep, input, temb, tapped_as, temb_check })
    }
}

fn normal(shape: [usize; 2], seed: u64, name: &str) -> Tensor {
    Stream::new(seed, name).normal_tensor(&shape, 1.0)
}
