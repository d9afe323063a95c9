//! The DiT's stages and linear layers, and their names in a checkpoint.

use std::fmt;

pub const BLOCKS_MODULE: &str = "transformer_blocks.";
/// The size of the sinusoidal embedding that the timestep encoder reads.
pub const TIME_CHANNELS: usize = 256;

/// A block, or the output head after the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DitStage {
    Block(usize),
    Head,
}

impl fmt::Display for DitStage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Block(block) => write!(formatter, "block{block}"),
            Self::Head => formatter.write_str("head"),
        }
    }
}

/// A linear layer that runs on the card.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DitProjection {
    Q,
    K,
    V,
    Out,
    Ff1,
    Ff2,
    Head,
}

/// One of the model's linear layers.
#[derive(Debug, Clone, Copy)]
pub enum Layer {
    /// Turns the timestep embedding into a stage's scale and shift.
    Modulation(DitStage),
    Projection(DitStage, DitProjection),
    TimeIn,
    TimeOut,
}

impl Layer {
    pub const TIME_ENCODER: [Self; 2] = [Self::TimeIn, Self::TimeOut];

    pub(super) fn module(self) -> String {
        let (stage, name) = match self {
            Self::TimeIn => return "timestep_encoder.timestep_embedder.linear_1".into(),
            Self::TimeOut => return "timestep_encoder.timestep_embedder.linear_2".into(),
            Self::Modulation(DitStage::Head) => (DitStage::Head, "proj_out_1"),
            Self::Modulation(stage) => (stage, "norm1.linear"),
            Self::Projection(stage, projection) => match projection {
                DitProjection::Q => (stage, "attn1.to_q"),
                DitProjection::K => (stage, "attn1.to_k"),
                DitProjection::V => (stage, "attn1.to_v"),
                DitProjection::Out => (stage, "attn1.to_out.0"),
                DitProjection::Ff1 => (stage, "ff.net.0.proj"),
                DitProjection::Ff2 => (stage, "ff.net.2"),
                DitProjection::Head => (stage, "proj_out_2"),
            },
        };
        match stage {
            DitStage::Block(block) => format!("{BLOCKS_MODULE}{block}.{name}"),
            DitStage::Head => name.into(),
        }
    }

    /// The layers of a stage.
    pub fn all_in(stage: DitStage) -> impl Iterator<Item = Self> {
        use DitProjection::{Ff1, Ff2, Head, K, Out, Q, V};
        let parts: &[_] = if stage == DitStage::Head { &[Head] } else { &[Q, K, V, Out, Ff1, Ff2] };
        let projections = parts.iter().map(move |&part| Self::Projection(stage, part));
        [Self::Modulation(stage)].into_iter().chain(projections)
    }
}
