//! A stage of the DiT as ttnn calls. Its bits, reference, gradient, legality and time all follow
//! from this one description.

use anyhow::{Context, Result};

use super::{Model, Modulation, Weights};
use crate::graph::{Graph, Operand, Projection, Stage, Value};
use crate::hardware::{Activation, DType, Preset, Spec};
use crate::ops::{Add, ConcatHeads, LayerNorm, Permute, QkvHeads, Reshape};
use crate::precision::{Chooser, Layer, Variant};
use crate::tensor::Tensor;

/// Attention's chunk size, to which the device's rows and context tokens are padded.
const CHUNK: usize = 64;
/// This is added to the scores of keys that must not be seen.
const HIDDEN: f32 = -1e9;

/// The tokens that a cross-attention block reads, and which of them it may see.
pub struct Keys<'a> {
    pub tokens: &'a Tensor,
    pub visible: Vec<bool>,
}

/// One stage with its inputs.
pub struct Call<'a> {
    pub stage: Stage,
    pub x: &'a Tensor,
    /// How many rows of `x` are not padding.
    pub rows: usize,
    /// An outline needs none.
    pub modulation: Option<&'a Modulation>,
    pub keys: Option<Keys<'a>>,
}

/// The DiT at one variant.
pub struct Dit<'a> {
    pub model: &'a Model,
    pub variant: &'a Variant,
    pub chooser: &'a Chooser,
    /// Without weights, graphs are outlines.
    pub weights: Option<&'a Weights>,
}

impl Dit<'_> {
    /// The outputs are each stage's own, followed for a block by its attention and feed-forward
    /// branches. The context's keys and values are hoisted out of the timed part.
    pub fn graph(&self, calls: &[Call]) -> Result<Graph> {
        let mut graph = if self.weights.is_some() { Graph::default() } else { Graph::outline() };
        let hoist = |call| Steps { dit: self, call, graph: &mut graph }.hoist();
        let hoisted = calls.iter().map(hoist).collect::<Result<Vec<_>>>()?;
        graph.start_timed_part();
        for (call, hoisted) in calls.iter().zip(hoisted) {
            Steps { dit: self, call, graph: &mut graph }.forward(hoisted)?;
        }
        self.chooser.finish(&mut graph.program, self.variant.tuned);
        Ok(graph)
    }

    /// The reference has no chunks, and so needs no padding.
    fn padded(&self, rows: usize) -> usize {
        if self.weights.is_some_and(|weights| weights.exact) {
            rows
        } else {
            rows.next_multiple_of(CHUNK)
        }
    }
}

struct Steps<'a> {
    dit: &'a Dit<'a>,
    call: &'a Call<'a>,
    graph: &'a mut Graph,
}

impl Steps<'_> {
    fn forward(&mut self, hoisted: Option<[Value; 2]>) -> Result<()> {
        let (architecture, is_head) =
            (&self.dit.model.architecture, self.call.stage == Stage::Head);
        let keys = self.dit.variant.layer(self.call.stage);
        let layer_norm = |eps| -> LayerNorm { keys.norm(eps) };
        let x = self.matrix(self.call.x)?;
        self.graph.entry = Some(x);
        let weight = self.modulation(|modulation| &modulation.gain)?;
        let bias = self.modulation(|modulation| &modulation.shift)?;
        let normed =
            self.graph.apply(layer_norm(if is_head { 1e-6 } else { 1e-5 }), [x, weight, bias])?;
        if is_head {
            let out = self.linear(Projection::Head, normed)?;
            self.graph.output(out);
            return Ok(());
        }

        let [q, k, v] = match hoisted {
            Some([k, v]) => [self.heads(Projection::Q, normed)?, k, v],
            None if self.dit.variant.fuses_qkv(self.call.stage) => {
                let fused = self.linear(Projection::Qkv, normed)?;
                self.graph.apply_parts(QkvHeads::new(architecture.heads, None), [fused])?
            }
            None => {
                let mut heads = |site| self.heads(site, normed);
                [heads(Projection::Q)?, heads(Projection::K)?, heads(Projection::V)?]
            }
        };
        let attention = keys.attention(architecture.head_dim, CHUNK, Preset::SdpaHifi2.compute());
        let mask = self.mask()?;
        let mixed = self.graph.apply(attention, [q, k, v, mask])?;
        let mixed = self.graph.apply(ConcatHeads {}, [mixed])?;
        let attention = self.linear(Projection::Out, mixed)?;
        let middle = self.graph.apply(Add::default(), [x, attention])?;

        let normed = self.graph.apply(layer_norm(architecture.norm_eps), [middle])?;
        let activated = self.linear(Projection::Ff1, normed)?;
        let feed_forward = self.linear(Projection::Ff2, activated)?;
        let out = self.graph.apply(Add::default(), [middle, feed_forward])?;
        self.graph.program.outputs.extend([out, attention, feed_forward]);
        Ok(())
    }

    /// The context's keys and values, if the stage attends to it.
    fn hoist(&mut self) -> Result<Option<[Value; 2]>> {
        let Some(keys) = &self.call.keys else { return Ok(None) };
        let context = self.matrix(keys.tokens)?;
        let [k, v] = [self.heads(Projection::K, context)?, self.heads(Projection::V, context)?];
        Ok(Some(match self.dit.variant.layer(self.call.stage).kv_dtype {
            Some(dtype) => [self.graph.cast(k, dtype)?, self.graph.cast(v, dtype)?],
            None => [k, v],
        }))
    }

    /// A bf16 input of `[1, 1, rows, cols]`, which starts as zeros.
    fn input(
        &mut self,
        [rows, cols]: [usize; 2],
        fill: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<Value> {
        let make = || Ok(Operand::new(Tensor::from_rows([1, 1, rows, cols], fill), DType::Bf16));
        let home = self.dit.chooser.home;
        self.graph.load(Spec::new([1, 1, rows, cols], DType::Bf16).placed(home), make)
    }

    fn matrix(&mut self, matrix: &Tensor) -> Result<Value> {
        self.input([self.dit.padded(matrix.rows()), matrix.cols()], |index, row| {
            if index < matrix.rows() {
                row.copy_from_slice(matrix.row(index));
            }
        })
    }

    fn modulation(&mut self, part: fn(&Modulation) -> &Tensor) -> Result<Value> {
        let values = self.call.modulation.map(part);
        self.input([1, self.call.x.cols()], |_, row| {
            _ = values.inspect(|values| row.copy_from_slice(values.data()))
        })
    }

    /// The mask hides the padding's keys too: as zeros they would take a share of every softmax.
    fn mask(&mut self) -> Result<Value> {
        let own_rows = vec![true; self.call.rows];
        let visible = self.call.keys.as_ref().map_or(&own_rows, |keys| &keys.visible);
        self.input([self.call.rows, visible.len()].map(|rows| self.dit.padded(rows)), |_, row| {
            for (key, score) in row.iter_mut().enumerate() {
                *score = if visible.get(key) == Some(&true) { 0.0 } else { HIDDEN };
            }
        })
    }

    fn linear(&mut self, site: Projection, a: Value) -> Result<Value> {
        let (Dit { model, variant, chooser, weights }, stage) = (self.dit, self.call.stage);
        let outputs = match site.makes_heads() {
            true => site.parts().len() * model.architecture.padded_width(),
            false => model.architecture.shape(stage, site)[0],
        };
        let setting = variant.setting(stage, site);
        let operands = &|| weights.context("no weights")?.get(model, stage, site, setting.w_dtype);
        let activation = (site == Projection::Ff1).then_some(Activation::GeluTanh);
        let layer = Layer { site, setting, outputs, has_bias: true, activation, operands };
        let y = chooser.linear(self.graph, a, layer)?;
        // Attention takes no fp32.
        let is_fp32 = self.graph.spec(y)?.format == DType::Fp32;
        if is_fp32 && site.makes_heads() { self.graph.cast(y, DType::Bf16) } else { Ok(y) }
    }

    /// Projects `x` and splits the result into `[1, heads, rows, head_dim]`.
    fn heads(&mut self, site: Projection, x: Value) -> Result<Value> {
        let (architecture, flat) = (&self.dit.model.architecture, self.linear(site, x)?);
        let (rows, _) = self.graph.spec(flat)?.stacked();
        let shape = vec![1, rows, architecture.heads, architecture.padded_head_dim()];
        let split = self.graph.apply(Reshape { shape }, [flat])?;
        self.graph.apply(Permute { order: vec![0, 2, 1, 3] }, [split])
    }
}
