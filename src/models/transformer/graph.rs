//! A stage of any transformer as ttnn calls, in the order of tt_transformers. Its bits, reference,
//! gradient, legality and time all follow from this one description.

use std::cell::OnceCell;

use anyhow::{Context, Result};

use super::{Activation, Head, Model, Norm, NormSite, Prefill, Projection, Weights};
use crate::graph::{Graph, Operand, Projection as Site, Stage, Value};
use crate::hardware::{self, ComputeConfig, DType, Fidelity, Placement, Spec, TILE};
use crate::models::linear::{HeadLayout, Linear};
use crate::models::{Load, Request};
use crate::ops::{Add, ConcatHeads, Mul, Op, Permute, QkvHeads, Reshape, Rotary, Slice, narrow};
use crate::precision::Layer;
use crate::tensor::Tensor;

const ATTENTION: ComputeConfig = ComputeConfig::new(Fidelity::HiFi4, true);
/// ttnn runs most cores' rotations like this, whatever it is asked for.
const ROTATION: ComputeConfig = ComputeConfig::new(Fidelity::HiFi4, false);
/// Attention takes the larger chunks from this many rows on.
const LONG_SEQUENCE: usize = 2048;
const CHUNKS: [usize; 2] = [64, 256];

pub(super) struct Steps<'a> {
    prefill: &'a Prefill,
    request: &'a Request<'a>,
    graph: Graph,
}

impl<'a> Steps<'a> {
    pub fn stage(prefill: &'a Prefill, request: &'a Request, place: Placement) -> Result<Graph> {
        let graph = if request.load == Load::Nothing { Graph::outline() } else { Graph::default() };
        let mut steps = Self { prefill, request, graph };
        // Rotation pads a decoder's rows, and no causal row sees that. ttnn masks an encoder's padding.
        let is_padded = prefill.transformer.causal && request.load != Load::Exact;
        let rows = prefill.rows.next_multiple_of(if is_padded { TILE } else { 1 });
        let shape = [1, 1, rows, prefill.transformer.width];
        let zeros = || Ok(Operand::new(Tensor::zeros(shape), DType::Bf16));
        let x = steps.graph.load(Spec::new(shape, DType::Bf16).placed(place), zeros)?;
        steps.graph.entry = Some(x);
        match request.stage {
            Stage::Block(layer) => steps.layer(layer, x)?,
            Stage::Head => steps.head(x)?,
        }
        request.chooser.finish(&mut steps.graph.program, request.variant.tuned);
        Ok(steps.graph)
    }

    fn layer(&mut self, layer: usize, x: Value) -> Result<()> {
        let transformer = &self.prefill.transformer;
        let normed = self.norm(x, None, |model| model.norm(layer, NormSite::Attention))?;
        let mixed = self.attention(layer, normed)?;
        let attention = self.project(layer, Site::Out, &[Projection::Out], mixed)?;
        let middle = self.graph.apply(Add::default(), [x, attention])?;

        let normed = self.norm(middle, None, |model| model.norm(layer, NormSite::FeedForward))?;
        let gate =
            transformer.gated.then(|| self.project(layer, Site::Ff1, &[Projection::Gate], normed));
        let gate = gate.transpose()?;
        let mut inner = self.project(layer, Site::Ff1, &[Projection::Up], normed)?;
        if let Some(gate) = gate {
            inner = self.graph.apply(Mul::default(), [gate, inner])?;
        }
        let feed_forward = self.project(layer, Site::Ff2, &[Projection::Down], inner)?;
        let out = self.graph.apply(Add::default(), [middle, feed_forward])?;
        self.graph.output(out);
        Ok(())
    }

    fn attention(&mut self, layer: usize, x: Value) -> Result<Value> {
        let (transformer, layout) = (&self.prefill.transformer, self.prefill.head_layout());
        let keys = self.request.variant.layer(self.request.stage);
        let (rows, _) = self.graph.spec(x)?.stacked();
        let [mut q, mut k, v] = self.heads(layer, x)?;
        if transformer.qk_norm {
            q = self.norm(q, Some(layout), |model| model.norm(layer, NormSite::Q))?;
            k = self.norm(k, Some(layout), |model| model.norm(layer, NormSite::K))?;
        }
        if let Some(rotary) = &transformer.rotary {
            // Some scalings depend on the true length, so the padding's angles stay zero.
            let tables = OnceCell::new();
            let real_rows = self.prefill.rows;
            let mut table = |which: usize| {
                self.constant([rows, layout.padded], || {
                    let tables = tables.get_or_init(|| rotary.tables(real_rows));
                    Ok(layout.spread(&narrow(&tables[which])))
                })
            };
            let [cos, sin] = [table(0)?, table(1)?];
            for heads in [&mut q, &mut k] {
                *heads = self
                    .graph
                    .apply(Rotary { compute: ROTATION, token_index: None }, [*heads, cos, sin])?;
                if !rows.is_multiple_of(TILE) {
                    *heads = self
                        .graph
                        .apply(Slice { axis: 2, start: 0, end: rows, step: 1 }, [*heads])?;
                }
            }
        }
        let kv_dtype = keys.kv_dtype.unwrap_or(self.graph.spec(k)?.dtype()?);
        let [k, v] = [self.graph.cast(k, kv_dtype)?, self.graph.cast(v, kv_dtype)?];
        let chunk = CHUNKS[usize::from(rows >= LONG_SEQUENCE)];
        let mut attention = keys.attention(transformer.head_dim, chunk, ATTENTION);
        attention.is_causal = transformer.causal;
        let mixed = self.graph.apply(attention, [q, k, v])?;
        self.graph.apply(ConcatHeads {}, [mixed])
    }

    /// Returns the queries, keys and values, each as `[1, heads, rows, head_dim]`.
    fn heads(&mut self, layer: usize, x: Value) -> Result<[Value; 3]> {
        use Projection::{K, Q, V};
        if self.request.variant.fuses_qkv(self.request.stage) {
            let (transformer, fused) =
                (&self.prefill.transformer, self.project(layer, Site::Qkv, &[Q, K, V], x)?);
            let split = QkvHeads::new(transformer.heads, Some(transformer.kv_heads));
            return self.graph.apply_parts(split, [fused]);
        }
        let size = self.prefill.head_layout().padded;
        let mut heads = |site, part| {
            let flat = self.project(layer, site, &[part], x)?;
            let (rows, cols) = self.graph.spec(flat)?.stacked();
            let split =
                self.graph.apply(Reshape { shape: vec![1, rows, cols / size, size] }, [flat])?;
            self.graph.apply(Permute { order: vec![0, 2, 1, 3] }, [split])
        };
        Ok([heads(Site::Q, Q)?, heads(Site::K, K)?, heads(Site::V, V)?])
    }

    fn head(&mut self, mut x: Value) -> Result<()> {
        let transformer = &self.prefill.transformer;
        let is_classifier = matches!(transformer.head, Head::Classifier { .. });
        if is_classifier {
            x = self.graph.apply(Slice { axis: 2, start: 0, end: 1, step: 1 }, [x])?;
        }
        let normed = self.norm(x, None, Model::last_norm)?;
        let Some(logits) = transformer.logits() else {
            self.graph.output(normed);
            return Ok(());
        };
        let columns = self.prefill.chunk_columns();
        for chunk in self.request.chunks.clone() {
            let read = |model: &Model| {
                let Weights { weight, bias } =
                    model.head(chunk * columns..logits.min((chunk + 1) * columns))?;
                let weight = padded(weight, [columns, transformer.width])?;
                Ok(vec![Weights { weight, bias }.into()])
            };
            let part = self.linear(Site::Head, normed, (columns, is_classifier), None, read)?;
            let part = self.graph.moved(part, self.request.chooser.home)?;
            self.graph.output(part);
        }
        Ok(())
    }

    /// With `heads`, the rows of `x` are padded heads.
    fn norm(
        &mut self,
        x: Value,
        heads: Option<HeadLayout>,
        read: impl Fn(&Model) -> Result<Weights>,
    ) -> Result<Value> {
        let (prefill, width) = (self.prefill, self.graph.spec(x)?.cols());
        // The padding's zeros lower the mean square by this factor, which eps and the weight undo.
        let filled = heads.map_or(1.0, |layout| layout.size as f64 / layout.padded as f64);
        let weight = self.constant([1, width], || {
            let weight = read(prefill.weights()?)?.weight;
            let weight = weight.map(|value| (f64::from(value) * filled.sqrt()) as f32);
            Ok(heads.map(|layout| layout.spread(&weight)).unwrap_or(weight))
        })?;
        let keys = self.request.variant.layer(self.request.stage);
        let eps = prefill.transformer.norm_eps * filled;
        let (op, bias): (Op, _) = match prefill.transformer.norm {
            Norm::Rms => (keys.norm::<true>(eps).into(), None),
            Norm::Layer => {
                let bias = || read(prefill.weights()?)?.bias.context("a layer norm has no bias");
                (keys.norm::<false>(eps).into(), Some(self.constant([1, width], bias)?))
            }
        };
        self.graph.apply(op, [Some(x), Some(weight), bias])
    }

    /// Appends a bf16 input. Any rows that `make` does not give are zeros.
    fn constant(
        &mut self,
        [rows, cols]: [usize; 2],
        make: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Value> {
        let shape = [1, 1, rows, cols];
        let spec = Spec::new(shape, DType::Bf16).placed(self.request.chooser.home);
        self.graph.load(spec, || Ok(Operand::new(padded(make()?, shape)?, DType::Bf16)))
    }

    /// Appends one matmul that computes a layer's `parts` side by side.
    fn project(
        &mut self,
        layer: usize,
        site: Site,
        parts: &[Projection],
        x: Value,
    ) -> Result<Value> {
        let (transformer, layout) = (&self.prefill.transformer, self.prefill.head_layout());
        let stored: usize = parts.iter().map(|&part| transformer.shape(part)[0]).sum();
        let outputs =
            if site.makes_heads() { stored / layout.size * layout.padded } else { stored };
        let activated = if transformer.gated { Projection::Gate } else { Projection::Up };
        let activation = (parts == [activated]).then_some(transformer.activation.into());
        let read = |model: &Model| {
            let one = |&part| {
                let linear = Linear::from(model.projection(layer, part)?);
                Ok(if site == Site::Out { linear.taking_padded_heads(layout) } else { linear })
            };
            parts.iter().map(one).collect()
        };
        let y =
            self.linear(site, x, (outputs, transformer.has_bias(parts[0])), activation, read)?;
        // Attention takes no fp32.
        let is_fp32 = self.graph.spec(y)?.format == DType::Fp32;
        if is_fp32 && site.makes_heads() { self.graph.cast(y, DType::Bf16) } else { Ok(y) }
    }

    fn linear(
        &mut self,
        site: Site,
        x: Value,
        (outputs, has_bias): (usize, bool),
        activation: Option<hardware::Activation>,
        read: impl Fn(&Model) -> Result<Vec<Linear>>,
    ) -> Result<Value> {
        let (prefill, &Request { stage, variant, chooser, load, .. }) =
            (self.prefill, self.request);
        let mut setting = variant.setting(stage, site);
        if site == Site::Head {
            setting.keys.out_memory.get_or_insert(chooser.home);
        }
        let setting = chooser.spread_out(setting, self.graph.spec(x)?.memory.placement);
        let operands = &|| {
            let heads = site.makes_heads().then(|| prefill.head_layout());
            let [weight, bias] =
                Linear::side_by_side(&read(prefill.weights()?)?, heads, load == Load::Rounded);
            Ok([Operand::new(weight, setting.w_dtype), Operand::new(bias, DType::Bf16)])
        };
        let layer = Layer { site, setting, outputs, has_bias, activation, operands };
        chooser.linear(&mut self.graph, x, layer)
    }
}

/// Gives a matrix `shape` by adding rows of zeros.
fn padded<const RANK: usize>(matrix: Tensor, shape: [usize; RANK]) -> Result<Tensor> {
    let mut values = matrix.into_data();
    values.resize(shape.iter().product(), 0.0);
    Tensor::new(shape, values)
}

impl From<Weights> for Linear {
    fn from(Weights { weight, bias }: Weights) -> Self {
        Self { weight, bias: bias.map(Tensor::into_data).unwrap_or_default() }
    }
}

impl From<Activation> for hardware::Activation {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::Silu => Self::Silu,
            Activation::Gelu => Self::Gelu,
            Activation::GeluTanh => Self::GeluTanh,
        }
    }
}
