//! A DiT's sizes and attention schedule, and their limits.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::layers::{DitProjection, DitStage};
use crate::hardware::{TILE, tiles};
use crate::named_enum;
use crate::precision::MAX_BLOCKS;

/// The largest width, feed-forward size, context width or output size. GR00T's largest is 6144.
const MAX_FEATURES: usize = 1 << 15;
/// The most action rows or context tokens. GR00T has 51 and a few hundred.
pub const MAX_TOKENS: usize = 4096;

named_enum! {
    /// The keys that a block's attention sees.
    pub enum Attends as "attention" {
        Itself = "self",
        Text = "text",
        Image = "image",
        Context = "context",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, serde::Deserialize)]
pub struct Architecture {
    pub blocks: usize,
    pub heads: usize,
    pub head_dim: usize,
    pub feed_forward: usize,
    pub context_width: usize,
    /// `None` without the output head.
    pub output_width: Option<usize>,
    /// Whether odd blocks attend to themselves.
    pub interleaves_self_attention: bool,
    /// `None` where cross-attention has no mask.
    pub attend_text_every_n_blocks: Option<usize>,
    /// The epsilon of the layer norm before the feed-forward.
    pub norm_eps: f64,
    /// How many rows made-up inputs get.
    #[serde(skip)]
    pub usual_rows: usize,
}

impl Architecture {
    pub const N1_6: Self = Self {
        blocks: 32,
        heads: 32,
        head_dim: 48,
        feed_forward: 6144,
        context_width: 2048,
        output_width: Some(1024),
        interleaves_self_attention: true,
        attend_text_every_n_blocks: Some(2),
        norm_eps: 1e-5,
        usual_rows: 51,
    };

    pub(super) fn check_limits(&self) -> Result<()> {
        for (name, size, limit) in [
            ("number of blocks", self.blocks, MAX_BLOCKS),
            ("width, with heads padded to whole tiles,", self.padded_width(), MAX_FEATURES),
            ("feed-forward size", self.feed_forward, MAX_FEATURES),
            ("context width", self.context_width, MAX_FEATURES),
            ("output width", self.output_width.unwrap_or(1), MAX_FEATURES),
            ("number of rows", self.usual_rows, MAX_TOKENS),
        ] {
            ensure!(
                (1..=limit).contains(&size),
                "the {name} is {size}; it must be from 1 to {limit}"
            );
        }
        Ok(())
    }

    pub fn width(&self) -> usize {
        self.heads * self.head_dim
    }

    /// The width of all heads on the device.
    pub fn padded_width(&self) -> usize {
        self.heads * tiles(self.head_dim) * TILE
    }

    pub fn attends(&self, block: usize) -> Attends {
        match self.attend_text_every_n_blocks {
            _ if self.interleaves_self_attention && block % 2 == 1 => Attends::Itself,
            Some(every) if block.is_multiple_of(2 * every) => Attends::Text,
            Some(_) => Attends::Image,
            None => Attends::Context,
        }
    }

    pub fn is_cross(&self, stage: DitStage) -> bool {
        matches!(stage, DitStage::Block(block) if self.attends(block) != Attends::Itself)
    }

    /// Whether a matmul reads the context, and so runs once for all denoising steps.
    pub fn is_hoisted(&self, stage: DitStage, projection: DitProjection) -> bool {
        self.is_cross(stage) && matches!(projection, DitProjection::K | DitProjection::V)
    }

    /// A projection's `[out, in]` in the checkpoint.
    pub fn shape(&self, stage: DitStage, projection: DitProjection) -> [usize; 2] {
        let width = self.width();
        match projection {
            _ if self.is_hoisted(stage, projection) => [width, self.context_width],
            DitProjection::Q | DitProjection::K | DitProjection::V | DitProjection::Out => {
                [width, width]
            }
            DitProjection::Ff1 => [self.feed_forward, width],
            DitProjection::Ff2 => [width, self.feed_forward],
            DitProjection::Head => [self.output_width.unwrap_or(0), width],
        }
    }

    /// A stage's key in reports, such as `block0_cross`.
    pub fn key(&self, stage: DitStage) -> String {
        match stage {
            DitStage::Head => stage.to_string(),
            _ if self.is_cross(stage) => format!("{stage}_cross"),
            _ => format!("{stage}_self"),
        }
    }
}
