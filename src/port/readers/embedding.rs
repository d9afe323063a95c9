//! The embeddings: of tokens, and the rotary ones of positions.

use anyhow::Result;

use crate::graph::Value;
use crate::ops::{Embedding, Rotary, RotaryLlama};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.embedding", tokens),
    ("ttnn.experimental.rotary_embedding", halves),
    ("ttnn.experimental.rotary_embedding_llama", pairs),
];

/// `padding_idx` and `embeddings_type` only choose which rows of the table stay in L1.
fn tokens(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["layout", "dtype", "padding_idx", "embeddings_type"]);
    let (inputs, result) =
        ([call.tensor("weight")?, call.tensor("input_tensor")?], call.result(0)?);
    let rows = call.graph.apply(Embedding { row_major: result.row_major }, inputs)?;
    Ok(vec![call.graph.cast(rows, result.format)?])
}

/// ttnn first tiles any operand that is row-major.
fn halves(call: &mut Reading) -> Result<Vec<Value>> {
    let mut inputs = call.inputs(&["input_tensor", "cos_cache", "sin_cache"])?;
    for input in inputs.iter_mut().flatten() {
        *input = call.tiled(*input)?;
    }
    let rotary =
        Rotary { compute: call.compute("RotaryEmbedding")?, token_index: call.get("token_index")? };
    call.apply_placed(rotary, inputs)
}

fn pairs(call: &mut Reading) -> Result<Vec<Value>> {
    let inputs = call.inputs(&["input_tensor", "cos_cache", "sin_cache", "trans_mat"])?;
    let rotary = RotaryLlama {
        compute: call.compute("RotaryEmbeddingLlama")?,
        is_decode_mode: call.get("is_decode_mode")?,
    };
    call.apply_placed(rotary, inputs)
}
