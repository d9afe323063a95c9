//! Made-up operands for a profiled matmul, and the errors that its configs make on them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use crate::backend::Executor;
use crate::backend::emulator::Emulator;
use crate::graph::{Graph, Operand};
use crate::hardware::{DType, Matmul};
use crate::metrics::Accuracy;
use crate::ops::Operation;
use crate::ops::matmul::{a_spec, w_spec};
use crate::tensor::Tensor;
use crate::tensor::distribution::Distribution::Normal;
use crate::workload::matmul::check_size;
use crate::workload::measurement::only_output;

/// The error depends on K and not on M or N, and this many outputs give it to about 1%.
const SAMPLE: [usize; 2] = [64, 128];

pub(super) struct MadeUpOperands {
    a: Arc<Tensor>,
    w: Arc<Tensor>,
    bias: Option<Operand>,
}

impl MadeUpOperands {
    pub fn new(case: &Matmul, seed: u64) -> Result<Self> {
        let (Matmul { m, k, n, .. }, a_batch, w_batch) = (*case, case.a_batch(), case.w_batch());
        check_size([m, k, n], case.batch, false)?;
        let columns = Vec::from_iter(0..n);
        let a = Normal.activations(seed, &Vec::from_iter(0..a_batch * m), k);
        let each = |entry| Normal.weights(seed.wrapping_add(entry as u64), k, &columns).into_data();
        Ok(Self {
            a: a.reshape([1, a_batch, m, k])?.into(),
            w: Tensor::new([1, w_batch, k, n], (0..w_batch).flat_map(each).collect())?.into(),
            bias: case.bias.then(|| Operand::new(Normal.bias(seed, &columns), DType::Bf16)),
        })
    }

    pub fn product(&self, case: &Matmul) -> Result<Graph> {
        let mut graph = Graph::default();
        let mut inputs = Vec::new();
        for (tensor, spec) in [(&self.a, a_spec(case)), (&self.w, w_spec(case))] {
            let operand = Operand::sampled(Arc::clone(tensor), spec.format, None);
            inputs.push(graph.input_in(&operand, spec.memory));
        }
        inputs.extend(self.bias.as_ref().map(|bias| graph.input(bias)));
        let output = graph.apply(*case, inputs)?;
        graph.output(output);
        Ok(graph)
    }
}

/// A scorer emulates a corner of one matmul's output.
pub(super) struct CornerScorer {
    operands: MadeUpOperands,
    reference: Vec<f64>,
    known: HashMap<(DType, Option<u64>), Accuracy>,
}

impl CornerScorer {
    pub fn new(case: &Matmul, seed: u64) -> Result<Self> {
        let corner = Matmul { m: SAMPLE[0], n: case.n.min(SAMPLE[1]), batch: 1, ..*case };
        let operands = MadeUpOperands::new(&corner, seed)?;
        let (reference, _) = operands.product(case)?.reference()?.into_raw_vec_and_offset();
        Ok(Self { operands, reference, known: HashMap::new() })
    }

    pub fn score(&mut self, case: &Matmul) -> Result<Accuracy> {
        if let Some(known) = self.known.get(&arithmetic(case)) {
            return Ok(known.clone());
        }
        let accuracy = self.score_as(case, case.out_dtype)?;
        Ok(self.known.entry(arithmetic(case)).or_insert(accuracy).clone())
    }

    /// Scores the result after a cast to `dtype`.
    pub fn score_as(&self, case: &Matmul, dtype: DType) -> Result<Accuracy> {
        let mut graph = self.operands.product(case)?;
        graph.program.outputs[0] = graph.cast(graph.program.outputs[0], dtype)?;
        let outputs = Emulator::new(case.device_grid).run(&graph)?;
        let output = only_output(&outputs, self.reference.len())?;
        Ok(Accuracy::of(output.data(), &self.reference, output.cols()))
    }
}

/// Cases that agree in this give the same bits.
pub(super) fn arithmetic(case: &Matmul) -> (DType, Option<u64>) {
    (case.w_dtype, case.arithmetic_key())
}
