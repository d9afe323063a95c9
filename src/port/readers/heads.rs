//! Splitting a projection into heads, and joining them again.

use anyhow::Result;

use crate::graph::Value;
use crate::ops::{ConcatHeads, ConcatHeadsDecode, QkvHeads, QkvHeadsDecode};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.experimental.nlp_create_qkv_heads", split),
    ("ttnn.experimental.create_qkv_heads", split),
    ("ttnn.transformer.split_query_key_value_and_split_heads", split),
    ("ttnn.experimental.nlp_create_qkv_heads_decode", split_decode),
    ("ttnn.experimental.nlp_concat_heads", join),
    ("ttnn.transformer.concatenate_heads", join),
    ("ttnn.experimental.nlp_concat_heads_decode", join_decode),
];

fn split(call: &mut Reading) -> Result<Vec<Value>> {
    let x = call.tensor(call.name_among(&["input", "input_tensor"]))?;
    let kv = call.optional_tensor(call.name_among(&["input_kv", "kv_input_tensor"]))?;
    let split = QkvHeads {
        heads: call.get("num_heads")?,
        kv_heads: call.get("num_kv_heads")?,
        transpose_k_heads: call.get(call.name_among(&["transpose_k_heads", "transpose_key"]))?,
    };
    call.apply_placed(split, [Some(x), kv])
}

fn split_decode(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["overlap_qk_coregrid"]);
    let x = call.tensor("input_tensor")?;
    let split =
        QkvHeadsDecode { heads: call.get("num_heads")?, kv_heads: call.get("num_kv_heads")? };
    call.apply_placed(split, [x])
}

fn join(call: &mut Reading) -> Result<Vec<Value>> {
    let mut x = call.tensor("input_tensor")?;
    if !call.result(0)?.memory.placement.is_sharded() {
        x = call.interleaved(x)?;
    }
    call.apply_placed(ConcatHeads {}, [x])
}

fn join_decode(call: &mut Reading) -> Result<Vec<Value>> {
    let (x, heads) = (call.tensor("input_tensor")?, call.get("num_heads")?);
    call.apply_placed(ConcatHeadsDecode { heads }, [x])
}
