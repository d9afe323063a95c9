//! A stage of any transformer as ttnn calls, in the order of tt_transformers. Its bits, reference,
//! gradient, legality and time all follow from this one description.

use anyhow::{Context, Result};

use super::{Head, HiddenAct, NormKind, NormSite, Projection, Transformer};
use crate::graph::{HeadLayout, Origin, Value, spread};
use crate::hardware::{self, ComputeConfig, Fidelity, TILE};
use crate::models::builder::{LinearLayers, PRECISE, StageBuilder, StoredNorm};
use crate::ops::{Add, Mul, QkvHeads, Rotary, narrow};
use crate::precision::Stage;
use crate::tensor::Tensor;

/// ttnn runs most cores' rotations like this, whatever it is asked for.
const ROTATION: ComputeConfig = ComputeConfig::new(Fidelity::HiFi4, false);
/// Attention takes the larger chunks from this many rows on.
const LONG_SEQUENCE: usize = 2048;
const CHUNKS: [usize; 2] = [64, 256];
/// One matmul of the head gives at most this many logits, so that its weights are never held whole.
const MAX_CHUNK_COLUMNS: usize = 8192;

/// The sequences that a transformer's graphs take.
#[derive(Debug, Clone, Copy)]
pub struct Rows {
    pub sequences: usize,
    /// Each has this many rows, which the graphs take as `padded` rows.
    pub rows: usize,
    pub padded: usize,
    /// Whether the host gives attention a mask.
    pub is_masked: bool,
}

impl Rows {
    pub fn plain(rows: usize) -> Self {
        Self { sequences: 1, rows, padded: rows, is_masked: false }
    }
}

impl Transformer {
    /// ttnn rotates heads of one tile or of an even number of them, half against half.
    pub fn head_layout(&self) -> HeadLayout {
        let size = self.head_dim;
        if self.rotary.is_none() {
            return HeadLayout::in_tiles(size);
        }
        let padded = if size <= TILE { TILE } else { size.next_multiple_of(2 * TILE) };
        HeadLayout { size, padded, pieces: 2 }
    }

    /// The host's `cos` or `sin` with padded heads. For a row and a pair, `turn` gives a position, and
    /// the pair at whose speed that turns it.
    pub fn rotary_table(
        &self,
        name: &str,
        rows: usize,
        turn: impl Fn(usize, usize) -> [usize; 2],
    ) -> Result<Tensor> {
        let rotary = self.rotary.as_ref().context("the model has no rotation")?;
        Ok(spread(self.head_layout(), &narrow(&rotary.table(name, rows, turn))))
    }

    pub fn stages(&self, rows: Rows) -> Result<Vec<Stage>> {
        let layers = (0..self.layers).map(|layer| self.layer(layer, rows, None));
        layers.chain((self.head != Head::Unnormed).then(|| self.last_stage(rows))).collect()
    }

    /// What is `added` joins the layer's input first.
    pub fn layer(&self, layer: usize, rows: Rows, added: Option<Origin>) -> Result<Stage> {
        let mut stage = StageBuilder::new(format!("block{layer}"));
        let linear = |part| self.linear(layer, &[part]);
        let norm = |site| self.stored_norm(self.names.norm(layer, site));
        let mut x = stage.entry(rows.sequences, [rows.padded, self.width]);
        if let Some(origin) = added {
            let added = stage.input(origin, [rows.padded, self.width]);
            x = stage.at("add0").apply(Add::default(), [x, added])?;
        }
        let normed = stage.stored_norm("norm1", x, norm(NormSite::Attention))?;
        let mixed = self.attention(&mut stage, layer, normed, rows)?;
        let input_heads = Some(self.head_layout());
        let attention =
            stage.linear("out", mixed, LinearLayers { input_heads, ..linear(Projection::Out) })?;
        let middle = stage.at("add1").apply(Add::default(), [x, attention])?;

        let normed = stage.stored_norm("norm2", middle, norm(NormSite::FeedForward))?;
        let function = self.activation.into();
        let inner = if self.gated {
            let gate = stage.activated("ff1.gate", normed, linear(Projection::Gate), function)?;
            let up = stage.linear("ff1.up", normed, linear(Projection::Up))?;
            stage.at("mul").apply(Mul::default(), [gate, up])?
        } else {
            stage.activated("ff1", normed, linear(Projection::Up), function)?
        };
        let feed_forward = stage.linear("ff2", inner, linear(Projection::Down))?;
        let out = stage.at("add2").apply(Add::default(), [middle, feed_forward])?;
        Ok(stage.finish("blocks", vec![out], [rows.sequences * rows.rows, self.width]))
    }

    fn attention(
        &self,
        stage: &mut StageBuilder,
        layer: usize,
        x: Value,
        Rows { padded: rows, is_masked, .. }: Rows,
    ) -> Result<Value> {
        let (layout, parts) = (self.head_layout(), [Projection::Q, Projection::K, Projection::V]);
        let layers = LinearLayers { output_heads: Some(layout), ..self.linear(layer, &parts) };
        let fused = stage.linear("qkv", x, layers)?;
        let split = QkvHeads::new(self.heads, Some(self.kv_heads));
        let [mut q, mut k, v] = stage.at("split_heads").apply_parts(split, [fused])?;
        if self.qk_norm {
            let norm = |site| StoredNorm {
                heads: Some(layout),
                ..self.stored_norm(self.names.norm(layer, site))
            };
            q = stage.stored_norm("q_norm", q, norm(NormSite::Q))?;
            k = stage.stored_norm("k_norm", k, norm(NormSite::K))?;
        }
        if self.rotary.is_some() {
            let [cos, sin] =
                ["cos", "sin"].map(|name| stage.host_input(name, [rows, layout.padded]));
            for (heads, name) in [(&mut q, "q_rotary"), (&mut k, "k_rotary")] {
                let rotary = Rotary { compute: ROTATION, token_index: None };
                *heads = stage.at(name).apply(rotary, [*heads, cos, sin])?;
                if !rows.is_multiple_of(TILE) {
                    *heads = stage.slice_rows(&format!("{name}.slice"), *heads, 0..rows)?;
                }
            }
        }
        let ([k, v], chunk) = (stage.kept([k, v])?, CHUNKS[usize::from(rows >= LONG_SEQUENCE)]);
        let mask = is_masked.then(|| stage.host_input("mask", [rows, rows]));
        let inputs = Vec::from_iter([q, k, v].into_iter().chain(mask));
        stage.attention(&inputs, self.head_dim, self.causal, (chunk, PRECISE))
    }

    pub fn last_stage(&self, Rows { sequences, rows, padded, .. }: Rows) -> Result<Stage> {
        let (mut stage, mut rows) = (StageBuilder::new("head"), sequences * rows);
        let mut x = stage.entry(sequences, [padded, self.width]);
        let is_classifier = matches!(self.head, Head::Classifier { .. });
        if is_classifier {
            x = stage.slice_rows("class_token", x, 0..1)?;
            rows = 1;
        }
        let normed = stage.stored_norm("norm", x, self.stored_norm(self.names.last_norm()))?;
        let Some(logits) = self.logits() else {
            return Ok(stage.finish("head", vec![normed], [rows, self.width]));
        };
        let is_tied = matches!(self.head, Head::Lm { tied: true, .. });
        let module = if is_tied { self.names.embedding() } else { self.names.head() };
        let columns =
            logits.div_ceil(logits.div_ceil(MAX_CHUNK_COLUMNS)).next_multiple_of(TILE).min(logits);
        let chunk = |chunk: usize| {
            let name = if columns == logits { "head".into() } else { format!("head.{chunk}") };
            let layers = LinearLayers {
                modules: vec![(module.clone(), [logits, self.width])],
                has_bias: is_classifier,
                outputs: (columns < logits).then_some([chunk * columns, (chunk + 1) * columns]),
                ..LinearLayers::default()
            };
            stage.linear(&name, normed, layers)
        };
        let outputs = (0..logits.div_ceil(columns)).map(chunk).collect::<Result<_>>()?;
        Ok(Stage { gives_logits: true, ..stage.finish("head", outputs, [rows, logits]) })
    }

    fn linear(&self, layer: usize, parts: &[Projection]) -> LinearLayers {
        let module = |&part| (self.names.projection(layer, part), self.shape(part));
        let (modules, has_bias) = (parts.iter().map(module).collect(), self.has_bias(parts[0]));
        LinearLayers { modules, has_bias, ..LinearLayers::default() }
    }

    fn stored_norm(&self, module: String) -> StoredNorm {
        StoredNorm { module, is_rms: self.norm == NormKind::Rms, eps: self.norm_eps, heads: None }
    }
}

impl From<HiddenAct> for hardware::Activation {
    fn from(activation: HiddenAct) -> Self {
        match activation {
            HiddenAct::Silu => Self::Silu,
            HiddenAct::Gelu => Self::Gelu,
            HiddenAct::GeluTanh => Self::GeluTanh,
        }
    }
}
