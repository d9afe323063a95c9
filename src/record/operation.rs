//! The one operation that a row times, for the views that show its rate or its tensors.

use super::{AttentionProblem, AttentionShape};
use crate::hardware::{DType, Matmul, Spec, TILE};

#[allow(clippy::large_enum_variant, reason = "a view holds one at a time")]
pub enum TimedOperation {
    /// The number says how often it is called: a batched GEMM may take one call for each entry.
    Matmul(Matmul, usize),
    /// The dtype is that of the keys and values.
    Attention(AttentionProblem, DType),
    /// Any other has its name, its inputs and its first output. Its arithmetic is not counted.
    Other(String, Vec<Spec>),
}

impl TimedOperation {
    pub fn flop(&self) -> f64 {
        match self {
            Self::Matmul(case, calls) => case.flop() * *calls as f64,
            Self::Attention(problem, _) => problem.flop(),
            Self::Other(..) => 0.0,
        }
    }

    /// Returns the inputs, then the output, each as its dtype and its batch, rows and columns.
    pub fn tensors(&self) -> Vec<(DType, [usize; 3])> {
        match *self {
            Self::Matmul(case @ Matmul { batch, m, k, n, .. }, calls) => vec![
                (case.a_dtype, [case.a_batch() * calls, m, k]),
                (case.w_dtype, [case.w_batch() * calls, k, n]),
                (case.out_dtype, [batch * calls, m, n]),
            ],
            Self::Other(_, ref specs) => {
                specs.iter().map(|spec| (spec.format, spec.matrices())).collect()
            }
            Self::Attention(AttentionProblem { shape, kv_heads, .. }, kv_dtype) => {
                let AttentionShape { heads, seq, head_dim, kv_seq } = shape;
                let queries = (DType::Bf16, [heads, seq, head_dim]);
                let keys = (kv_dtype, [kv_heads, kv_seq, head_dim]);
                vec![queries, keys, keys, queries]
            }
        }
    }

    /// Returns the least DRAM traffic, which moves each tensor once.
    pub fn bytes(&self) -> f64 {
        let bytes = |(dtype, [batch, rows, cols]): (DType, [usize; 3])| {
            let factors = [batch, rows.div_ceil(TILE), cols.div_ceil(TILE), dtype.tile_bytes()];
            factors.iter().map(|&factor| factor as f64).product::<f64>()
        };
        self.tensors().into_iter().map(bytes).sum()
    }
}
