//! One shape's operands and reference, kept while its cases run.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use anyhow::Result;

use super::host;
use super::inputs::Inputs;
use crate::backend::{Graph, Op, Operand};
use crate::hardware::DType;
use crate::sweep::attention::Setting;
use crate::tensor::Tensor;
use crate::workload::measure::only_output;

pub struct Problem {
    pub inputs: Arc<Inputs>,
    /// Shared between cases, so that each is uploaded once.
    q: Operand,
    keys_and_values: HashMap<DType, [Operand; 2]>,
    reference: OnceLock<Vec<f64>>,
}

impl Problem {
    pub fn new(inputs: Arc<Inputs>) -> Self {
        let q = operand(&inputs, &inputs.q, DType::Bf16);
        Self { inputs, q, keys_and_values: HashMap::new(), reference: OnceLock::new() }
    }

    pub fn reference(&self) -> &[f64] {
        self.reference.get_or_init(|| host::reference(&self.inputs))
    }

    /// The attention, and the change to token-major order.
    pub fn graph(&mut self, setting: &Setting) -> Graph {
        let inputs = &self.inputs;
        let [k, v] = self.keys_and_values.entry(setting.kv_dtype).or_insert_with(|| {
            [&inputs.k, &inputs.v].map(|tensor| operand(inputs, tensor, setting.kv_dtype))
        });
        let mut graph = Graph::default();
        let [q, k, v] = [&self.q, k, v].map(|operand| graph.input(operand));
        let config = setting.config(&inputs.shape);
        let by_head = graph.push(Op::Sdpa { q, k, v, mask: None, config });
        let by_token = graph.push(Op::ConcatHeads { x: by_head });
        graph.output(by_token);
        graph
    }

    /// The graph's result as `[seq, heads x head_dim]`, without the heads' padding.
    pub fn unpadded(&self, outputs: &[Tensor]) -> Result<Tensor> {
        let shape = self.inputs.shape;
        let padded = shape.padded_head_dim();
        let heads = only_output(outputs, shape.seq * shape.heads * padded)?.data().chunks(padded);
        let data = heads.flat_map(|head| &head[..shape.head_dim]).copied().collect();
        Tensor::new([shape.seq, shape.heads * shape.head_dim], data)
    }
}

/// `tensor` as a batch of one, with each head padded by zeros to whole tiles.
fn operand(inputs: &Inputs, tensor: &Tensor, dtype: DType) -> Operand {
    let shape = [1, inputs.shape.heads, tensor.rows(), inputs.shape.padded_head_dim()];
    let fill = |index, row: &mut [f32]| row[..tensor.cols()].copy_from_slice(tensor.row(index));
    Operand::new(Tensor::from_rows(shape, fill), dtype)
}
