//! One shape's graph, and its operands and reference, which are kept while its cases run.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Shape;
use super::inputs::Inputs;
use super::sweep_file::AttentionSetting;
use crate::graph::{Graph, Operand};
use crate::hardware::{DType, Placement, Spec};
use crate::ops::{ConcatHeads, Sdpa};
use crate::record::AttentionProblem;
use crate::tensor::Tensor;
use crate::workload::measurement::only_output;

/// The attention, and the change to token-major order. Without operands it is an outline.
pub(super) fn graph(
    AttentionProblem { shape, kv_heads, causal }: AttentionProblem,
    setting: &AttentionSetting,
    memory: Placement,
    mut operands: Option<&mut Operands>,
) -> Result<Graph> {
    let mut graph = if operands.is_some() { Graph::default() } else { Graph::outline() };
    let kv = (kv_heads, shape.kv_seq, setting.kv_dtype);
    let mut inputs = Vec::new();
    for (role, (heads, rows, dtype)) in
        [(shape.heads, shape.seq, DType::Bf16), kv, kv].into_iter().enumerate()
    {
        let spec = Spec::new([1, heads, rows, shape.padded_head_dim()], dtype).placed(memory);
        inputs.push(
            graph.load(spec, || Ok(operands.as_mut().context("no operands")?.get(role, dtype)))?,
        );
    }
    let attention = Sdpa {
        scale: shape.scale(),
        is_causal: causal,
        exp_approx_mode: setting.exp_approx_mode,
        q_chunk: setting.q_chunk,
        k_chunk: setting.k_chunk,
        compute: setting.compute(),
    };
    let by_head = graph.apply(attention, inputs)?;
    let by_token = graph.apply(ConcatHeads {}, [by_head])?;
    graph.output(by_token);
    Ok(graph)
}

pub(super) struct Operands {
    pub problem: AttentionProblem,
    pub inputs: Arc<Inputs>,
    /// q, k and v as a batch of one, with each head padded by zeros to whole tiles.
    padded: [Arc<Tensor>; 3],
    /// Cases share these, so that each is uploaded once.
    uploaded: HashMap<(usize, DType), Operand>,
    /// The f64 result as `[seq, heads x head_dim]`.
    pub reference: Vec<f64>,
}

impl Operands {
    pub fn new(inputs: Arc<Inputs>, causal: bool) -> Result<Self> {
        let shape = inputs.shape;
        let problem = AttentionProblem { shape, kv_heads: inputs.k.batch(), causal };
        let padded = [&inputs.q, &inputs.k, &inputs.v].map(|tensor| {
            let fill =
                |index, row: &mut [f32]| row[..tensor.cols()].copy_from_slice(tensor.row(index));
            Tensor::from_rows([1, tensor.batch(), tensor.rows(), shape.padded_head_dim()], fill)
                .into()
        });
        let mut operands =
            Self { problem, inputs, padded, uploaded: HashMap::new(), reference: Vec::new() };
        let reference =
            graph(problem, &AttentionSetting::GR00T, Placement::Dram, Some(&mut operands))?
                .reference()?;
        operands.reference = without_padding(shape, &reference.into_raw_vec_and_offset().0);
        Ok(operands)
    }

    fn get(&mut self, role: usize, dtype: DType) -> Operand {
        let make = || Operand::new(self.padded[role].clone(), dtype);
        self.uploaded.entry((role, dtype)).or_insert_with(make).clone()
    }

    /// The graph's result as `[seq, heads x head_dim]`.
    pub fn unpadded(&self, outputs: &[Tensor]) -> Result<Tensor> {
        let shape = self.inputs.shape;
        let output = only_output(outputs, shape.seq * shape.heads * shape.padded_head_dim())?;
        Tensor::new(
            [shape.seq, shape.heads * shape.head_dim],
            without_padding(shape, output.data()),
        )
    }
}

fn without_padding<T: Copy>(shape: Shape, values: &[T]) -> Vec<T> {
    values
        .chunks(shape.padded_head_dim())
        .flat_map(|head| &head[..shape.head_dim])
        .copied()
        .collect()
}
