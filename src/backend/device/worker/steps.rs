//! What the worker must know about a step without running it.

use crate::backend::{Op, Value};
use crate::hardware::Family;

/// ttnn's name for the operation.
pub fn name(op: &Op) -> &'static str {
    match op {
        Op::Matmul { case, .. } if case.config.family() == Family::Minimal => "minimal_matmul",
        Op::Matmul { bias: Some(_), .. } => "linear",
        Op::Matmul { .. } => "matmul",
        Op::Add { .. } => "add",
        Op::GeluTanh { .. } => "gelu",
        Op::LayerNorm { .. } => "layer_norm",
        Op::Sdpa { .. } => "scaled_dot_product_attention",
        Op::Typecast { .. } => "typecast",
        Op::Reshape { .. } => "reshape",
        Op::Permute { .. } => "permute",
        Op::Slice { .. } => "slice",
        Op::Concat { .. } => "concat",
        Op::QkvHeads { .. } => "nlp_create_qkv_heads",
        Op::ConcatHeads { .. } => "nlp_concat_heads",
    }
}

pub fn inputs(op: &Op) -> Vec<Value> {
    let present = |values: &[Option<Value>]| values.iter().flatten().copied().collect();
    match *op {
        Op::Matmul { a, w, bias, .. } => present(&[Some(a), Some(w), bias]),
        Op::Add { a, b } => vec![a, b],
        Op::LayerNorm { x, weight, bias, .. } => present(&[Some(x), weight, bias]),
        Op::Sdpa { q, k, v, mask, .. } => present(&[Some(q), Some(k), Some(v), mask]),
        Op::Concat { ref parts, .. } => parts.clone(),
        Op::GeluTanh { x }
        | Op::Typecast { x, .. }
        | Op::Reshape { x, .. }
        | Op::Permute { x, .. }
        | Op::Slice { x, .. }
        | Op::QkvHeads { x, .. }
        | Op::ConcatHeads { x } => vec![x],
    }
}
