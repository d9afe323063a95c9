//! A stage of the DiT as ttnn calls. Its bits, reference, gradient, legality and time all follow
//! from this one description.

use anyhow::Result;

use super::layers::{DitProjection, DitStage, Layer};
use super::model::DitModel;
use crate::graph::{HeadLayout, Origin};
use crate::hardware::{Activation, Preset};
use crate::models::builder::{LinearLayers, StageBuilder};
use crate::models::network::Form;
use crate::ops::{Add, QkvHeads};
use crate::precision::Stage;

/// Attention's chunk size, to which the card's rows and context tokens are padded.
const CHUNK: usize = 64;

impl DitModel {
    /// A block's outputs are its own, and then its attention and feed-forward branches. The context's
    /// keys and values are hoisted out of the timed part.
    pub fn stage(&self, which: DitStage, [rows, tokens]: [usize; 2], form: Form) -> Result<Stage> {
        let [padded, tokens] = [rows, tokens].map(|count| form.padded(count, CHUNK));
        self.stage_of(which, [rows, tokens], Some(padded))
    }

    /// Rows that are `padded` need a mask in self-attention too. ttnn hides its own padding.
    pub fn stage_of(
        &self,
        which: DitStage,
        [rows, tokens]: [usize; 2],
        padded: Option<usize>,
    ) -> Result<Stage> {
        use DitProjection::{Ff1, Ff2, Head, K, Out, Q, V};
        let (sizes, mut stage) = (&self.architecture, StageBuilder::new(which));
        let (width, heads) = (sizes.width(), Some(HeadLayout::in_tiles(sizes.head_dim)));
        let (masks_itself, padded) = (padded.is_some(), padded.unwrap_or(rows));
        let module = |&part: &DitProjection| {
            (self.key(Layer::Projection(which, part)), sizes.shape(which, part))
        };
        let linear = |parts: &[DitProjection]| LinearLayers {
            modules: parts.iter().map(module).collect(),
            has_bias: true,
            output_heads: heads.filter(|_| matches!(parts[0], Q | K | V)),
            input_heads: heads.filter(|_| parts == [Out]),
            outputs: None,
        };
        let in_dram =
            |stage| Stage { counts_hoisted: false, tries_l1: false, fills_grid: false, ..stage };

        let mut hoisted = None;
        if sizes.is_cross(which) {
            let context = stage.host_input("context", [tokens, sizes.context_width]);
            let k = stage.heads("k", context, linear(&[K]))?;
            let v = stage.heads("v", context, linear(&[V]))?;
            hoisted = Some(stage.kept([k, v])?);
            stage.graph.start_timed_part();
        }
        let x = stage.input(Origin::Entry, [padded, width]);
        let [gain, shift] = ["gain", "shift"].map(|name| stage.host_input(name, [1, width]));
        if which == DitStage::Head {
            let normed = stage.norm("norm", false, 1e-6, &[x, gain, shift])?;
            let out = stage.linear("head", normed, linear(&[Head]))?;
            return Ok(in_dram(stage.finish(
                "dit",
                vec![out],
                [rows, sizes.shape(which, Head)[0]],
            )));
        }

        let normed = stage.norm("norm1", false, 1e-5, &[x, gain, shift])?;
        let [q, k, v] = match hoisted {
            Some([k, v]) => [stage.heads("q", normed, linear(&[Q]))?, k, v],
            None => {
                let fused = stage.linear("qkv", normed, linear(&[Q, K, V]))?;
                let split = QkvHeads::new(sizes.heads, None);
                stage.at("split_heads").apply_parts(split, [fused])?
            }
        };
        let keys = hoisted.map(|_| tokens).or(masks_itself.then_some(padded));
        let mask = keys.map(|keys| stage.host_input("mask", [padded, keys]));
        let inputs = Vec::from_iter([q, k, v].into_iter().chain(mask));
        let usual = (CHUNK, Preset::SdpaHifi2.compute());
        let mixed = stage.attention(&inputs, sizes.head_dim, false, usual)?;
        let attention = stage.linear("out", mixed, linear(&[Out]))?;
        let middle = stage.at("add1").apply(Add::default(), [x, attention])?;

        let normed = stage.norm("norm2", false, sizes.norm_eps, &[middle])?;
        let inner = stage.activated("ff1", normed, linear(&[Ff1]), Activation::GeluTanh)?;
        let feed_forward = stage.linear("ff2", inner, linear(&[Ff2]))?;
        let out = stage.at("add2").apply(Add::default(), [middle, feed_forward])?;
        Ok(in_dram(stage.finish("dit", vec![out, attention, feed_forward], [rows, width])))
    }

    /// Every block, and the head if there is one.
    pub fn all_stages(&self) -> impl Iterator<Item = DitStage> {
        let head = self.architecture.output_width.map(|_| DitStage::Head);
        (0..self.architecture.blocks).map(DitStage::Block).chain(head)
    }
}
