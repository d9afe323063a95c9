//! What a model writes its stages with. It says what is computed, and leaves precision to lowering.

use std::ops::Range;

use anyhow::Result;

use crate::graph::{Graph, HeadLayout, Origin, Site, StoredTensor, Value, Weight};
use crate::hardware::{Activation, Broadcast, ComputeConfig, DType, Fidelity, Matmul, Spec};
use crate::ops::{Activate, ConcatHeads, Norm, Op, Sdpa, Slice, Typecast};
use crate::precision::Stage;

/// Norms run like this unless a variant says.
pub const PRECISE: ComputeConfig = ComputeConfig::new(Fidelity::HiFi4, true);

/// One or more of a checkpoint's linear layers, which one matmul computes side by side.
#[derive(Default)]
pub struct LinearLayers {
    /// Each module's name, without `.weight` or `.bias`, and its `[out, in]`. Those of one name share
    /// a tensor, and take its rows in turn.
    pub modules: Vec<(String, [usize; 2])>,
    pub has_bias: bool,
    pub output_heads: Option<HeadLayout>,
    pub input_heads: Option<HeadLayout>,
    /// Only this range of outputs is computed. Any that the layer lacks are zeros.
    pub outputs: Option<[usize; 2]>,
}

impl LinearLayers {
    pub fn with_bias(module: String, shape: [usize; 2]) -> Self {
        Self { modules: vec![(module, shape)], has_bias: true, ..Self::default() }
    }
}

/// One of a checkpoint's norms. It has a weight, and a bias unless it `is_rms`.
pub struct StoredNorm {
    pub module: String,
    pub is_rms: bool,
    pub eps: f64,
    /// The rows that it takes are padded heads.
    pub heads: Option<HeadLayout>,
}

impl StoredNorm {
    pub fn with_bias(module: String, eps: f64) -> Self {
        Self { module, is_rms: false, eps, heads: None }
    }
}

/// The names that its methods take follow the stage's path.
pub struct StageBuilder {
    pub graph: Graph,
    path: Site,
}

impl StageBuilder {
    pub fn new(path: impl std::fmt::Display) -> Self {
        Self { graph: Graph::outline(), path: Site::new(path) }
    }

    pub fn input(&mut self, origin: Origin, [rows, cols]: [usize; 2]) -> Value {
        self.graph.take(origin, Spec::new([1, 1, rows, cols], DType::Bf16))
    }

    /// The stage's entry, as `sequences` that attention keeps apart.
    pub fn entry(&mut self, sequences: usize, [rows, cols]: [usize; 2]) -> Value {
        self.graph.take(Origin::Entry, Spec::new([sequences, 1, rows, cols], DType::Bf16))
    }

    pub fn host_input(&mut self, name: &str, size: [usize; 2]) -> Value {
        self.input(Origin::Host { name: name.into() }, size)
    }

    /// The graph, whose next step gets this name.
    pub fn at(&mut self, name: &str) -> &mut Graph {
        self.graph.at(&self.path.join(name))
    }

    pub fn linear(&mut self, name: &str, x: Value, layers: LinearLayers) -> Result<Value> {
        let LinearLayers { modules, has_bias, output_heads, input_heads, outputs } = layers;
        let stored: usize = modules.iter().map(|(_, [outputs, _])| outputs).sum();
        let padded = output_heads.map_or(stored, |heads| stored / heads.size * heads.padded);
        let ([batch, m, k], n) =
            (self.graph.spec(x)?.matrices(), outputs.map_or(padded, |[first, end]| end - first));
        let weight = |kind: &str, rank: usize, input_heads| {
            let tensor = |(place, (module, [own, inputs])): (usize, &(String, [usize; 2]))| {
                let rows_in = |among: &[(String, [usize; 2])]| -> usize {
                    among.iter().filter(|other| other.0 == *module).map(|other| other.1[0]).sum()
                };
                let (first, all) = (rows_in(&modules[..place]), rows_in(&modules));
                let shared = (all > *own).then_some([first, first + own]);
                StoredTensor {
                    rows: shared.or(outputs.map(|[first, end]| [first, end.min(stored)])),
                    ..StoredTensor::new(format!("{module}.{kind}"), &[all, *inputs][..rank])
                }
            };
            let tensors = modules.iter().enumerate().map(tensor).collect();
            Origin::Weight(Weight { tensors, output_heads, input_heads, scale: None })
        };
        let w = self.input(weight("weight", 2, input_heads), [k, n]);
        let bias = has_bias.then(|| self.input(weight("bias", 1, None), [1, n]));
        let broadcast = (batch > 1).then_some(Broadcast::Weights);
        let case = Matmul {
            batch,
            broadcast,
            bias: has_bias,
            ..Matmul::new([m, k, n], DType::Bf16, PRECISE)
        };
        self.at(name).apply(case, [Some(x), Some(w), bias])
    }

    /// Says that a checkpoint holds the tensor `name` in another form.
    pub fn stored_as(&mut self, name: &str, stored: StoredTensor) {
        for origin in &mut self.graph.origins {
            if let Origin::Weight(weight) = origin {
                for own in weight.tensors.iter_mut().filter(|own| own.name == name) {
                    *own = stored.clone();
                }
            }
        }
    }

    /// Some `rows` of each sequence or head.
    pub fn slice_rows(&mut self, name: &str, x: Value, rows: Range<usize>) -> Result<Value> {
        self.at(name).apply(Slice { axis: 2, start: rows.start, end: rows.end, step: 1 }, [x])
    }

    /// `x` in bf16, whatever a variant makes of the call at `name` that gave it.
    pub fn in_bf16(&mut self, name: &str, x: Value) -> Result<Value> {
        self.at(&format!("{name}.cast")).apply(Typecast { dtype: DType::Bf16 }, [x])
    }

    /// A linear layer and its activation, which a variant may fuse.
    pub fn activated(
        &mut self,
        name: &str,
        x: Value,
        layers: LinearLayers,
        function: Activation,
    ) -> Result<Value> {
        let y = self.linear(name, x, layers)?;
        self.at(&format!("{name}.activation")).apply(Activate { function }, [y])
    }

    /// A linear layer whose result is split into `[1, heads, rows, head_dim]`.
    pub fn heads(&mut self, name: &str, x: Value, layers: LinearLayers) -> Result<Value> {
        let size = layers.output_heads.map_or(1, |heads| heads.padded);
        let flat = self.linear(name, x, layers)?;
        self.graph.split_heads(&self.path.join(name), flat, size)
    }

    /// The `inputs` are the rows to be normed, and any weight and bias.
    pub fn norm(&mut self, name: &str, is_rms: bool, eps: f64, inputs: &[Value]) -> Result<Value> {
        let op: Op = match is_rms {
            true => Norm::<true>::new(eps, PRECISE).into(),
            false => Norm::<false>::new(eps, PRECISE).into(),
        };
        self.at(name).apply(op, inputs.iter().copied())
    }

    pub fn stored_norm(&mut self, name: &str, x: Value, norm: StoredNorm) -> Result<Value> {
        let StoredNorm { module, is_rms, eps, heads } = norm;
        let width = self.graph.spec(x)?.cols();
        let size = heads.map_or(width, |heads| heads.size);
        // The padding's zeros lower the mean square by this factor, which eps and the weight undo.
        let filled = size as f64 / width as f64;
        let mut vector = |kind: &str, scale| {
            let tensors = vec![StoredTensor::new(format!("{module}.{kind}"), &[size])];
            let weight = Weight { tensors, output_heads: heads, input_heads: None, scale };
            self.input(Origin::Weight(weight), [1, width])
        };
        let mut inputs = vec![x, vector("weight", (size < width).then(|| filled.sqrt()))];
        inputs.extend((!is_rms).then(|| vector("bias", None)));
        self.norm(name, is_rms, eps * filled, &inputs)
    }

    /// Marks keys and values as the ones that a variant's `kv_dtype` casts.
    pub fn kept(&mut self, [k, v]: [Value; 2]) -> Result<[Value; 2]> {
        let mut mark = |name, x| self.at(name).apply(Typecast { dtype: DType::Bf16 }, [x]);
        Ok([mark("k_cast", k)?, mark("v_cast", v)?])
    }

    /// Attention over heads of `head_dim` before padding, with the heads then joined again. `chunk`
    /// and `compute` hold unless a variant says.
    pub fn attention(
        &mut self,
        inputs: &[Value],
        head_dim: usize,
        is_causal: bool,
        (chunk, compute): (usize, ComputeConfig),
    ) -> Result<Value> {
        let scale = (head_dim as f64).powf(-0.5);
        let attention = Sdpa { is_causal, ..Sdpa::new(scale, [chunk; 2], compute) };
        let mixed = self.at("attention").apply(attention, inputs.iter().copied())?;
        self.at("concat_heads").apply(ConcatHeads {}, [mixed])
    }

    /// The stage runs once, with its activations in L1 where they fit.
    pub fn finish(mut self, part: &'static str, outputs: Vec<Value>, output: [usize; 2]) -> Stage {
        self.graph.program.outputs = outputs;
        let Self { graph, path } = self;
        let (gives_logits, tries_l1, fills_grid) = (false, true, true);
        Stage {
            path,
            part,
            repeats: 1,
            counts_hoisted: true,
            graph,
            output,
            gives_logits,
            tries_l1,
            fills_grid,
        }
    }
}
