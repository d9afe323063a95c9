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

/// `padding_idx` and `embeddings_type` only have rows of the table kept in L1.
fn tokens(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["layout", "dtype", "padding_idx", "embeddings_type"]);
    let (inputs, result) =
        ([call.tensor("weight")?, call.tensor("input_tensor")?], call.result(0)?);
    let rows = call.graph.apply(Embedding { row_major: result.row_major }, inputs)?;
    Ok(vec![call.graph.cast(rows, result.format)?])
}

fn operands(call: &mut Reading) -> Result<[Value; 3]> {
    Ok([call.tensor("input_tensor")?, call.tensor("cos_cache")?, call.tensor("sin_cache")?])
}

/// ttnn first tiles any operand that is row-major.
fn halves(call: &mut Reading) -> Result<Vec<Value>> {
    let mut inputs = operands(call)?;
    for input in &mut inputs {
        *input = call.tiled(*input)?;
    }
    let rotary =
        Rotary { compute: call.compute("RotaryEmbedding")?, token_index: call.get("token_index")? };
    let turned = call.graph.apply(rotary, inputs)?;
    call.placed_as_returned([turned])
}

fn pairs(call: &mut Reading) -> Result<Vec<Value>> {
    let ([x, cos, sin], turn) = (operands(call)?, call.tensor("trans_mat")?);
    let rotary = RotaryLlama {
        compute: call.compute("RotaryEmbeddingLlama")?,
        is_decode_mode: call.get("is_decode_mode")?,
    };
    let turned = call.graph.apply(rotary, [x, cos, sin, turn])?;
    call.placed_as_returned([turned])
}
