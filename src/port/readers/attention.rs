//! Attention over a prompt, and over a K/V cache.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::graph::Value;
use crate::hardware::{Grid, TILE};
use crate::ops::{Sdpa, SdpaDecode};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.transformer.scaled_dot_product_attention", prompt),
    ("ttnn.transformer.scaled_dot_product_attention_decode", decode),
    ("ttnn.transformer.paged_scaled_dot_product_attention_decode", decode),
];

/// ttnn's `SDPAProgramConfig`.
#[derive(Deserialize)]
struct AttentionConfig {
    compute_with_storage_grid_size: Grid,
    q_chunk_size: usize,
    k_chunk_size: usize,
    exp_approx_mode: Option<bool>,
    max_cores_per_head_batch: usize,
    max_k_splits: Option<usize>,
    matmul_math_fidelity: Option<String>,
    segmented_accumulation: Option<bool>,
}

fn config(call: &mut Reading) -> Result<Option<AttentionConfig>> {
    let config: Option<AttentionConfig> = call.get("program_config")?;
    if let Some(config) = &config {
        ensure!(
            config.max_k_splits.is_none_or(|splits| splits == 1),
            "`max_k_splits` is not modelled"
        );
        ensure!(config.matmul_math_fidelity.is_none(), "`matmul_math_fidelity` is not modelled");
        ensure!(
            config.segmented_accumulation != Some(true),
            "`segmented_accumulation` is not modelled"
        );
    }
    Ok(config)
}

fn exp_approx_mode(config: Option<&AttentionConfig>) -> bool {
    config.and_then(|config| config.exp_approx_mode).unwrap_or(true)
}

/// ttnn works its default out in f32.
fn scale(call: &mut Reading, q: Value) -> Result<f64> {
    let default = (call.spec(q)?.cols() as f32).sqrt().recip();
    Ok(call.number("scale")?.unwrap_or(default.into()))
}

fn operands(call: &mut Reading) -> Result<[Value; 3]> {
    Ok([
        call.tensor("input_tensor_q")?,
        call.tensor("input_tensor_k")?,
        call.tensor("input_tensor_v")?,
    ])
}

fn prompt(call: &mut Reading) -> Result<Vec<Value>> {
    let ([q, k, v], mask, config) =
        (operands(call)?, call.optional_tensor("attn_mask")?, config(call)?);
    let config = config.as_ref();
    let grid = config.map(|config| config.compute_with_storage_grid_size);
    let attention = Sdpa {
        scale: scale(call, q)?,
        q_chunk: config.map_or(TILE, |config| config.q_chunk_size),
        k_chunk: config.map_or(TILE, |config| config.k_chunk_size),
        compute: call.compute("SDPA")?,
        is_causal: call.get("is_causal")?,
        exp_approx_mode: exp_approx_mode(config),
        grid: grid.filter(|&grid| grid != call.watched.grid),
        output_concat_heads: call.get::<Option<bool>>("output_concat_heads")? == Some(true),
    };
    Ok(vec![call.graph.apply(attention, [Some(q), Some(k), Some(v), mask])?])
}

fn decode(call: &mut Reading) -> Result<Vec<Value>> {
    // With several users, ttnn returns too small a result, and the model refuses the shapes.
    call.accept(&["share_cache"]);
    let ([q, k, v], config) = (operands(call)?, config(call)?);
    let config = config.as_ref();
    let attention = SdpaDecode {
        scale: scale(call, q)?,
        k_chunk: config.map(|config| config.k_chunk_size),
        grid: config.map(|config| config.compute_with_storage_grid_size),
        max_cores_per_head_batch: config.map(|config| config.max_cores_per_head_batch),
        compute: call.compute("SdpaDecode")?,
        is_causal: call.get("is_causal")?,
        exp_approx_mode: exp_approx_mode(config),
        sliding_window_size: call.get("sliding_window_size")?,
        cur_pos: call.get::<Option<_>>("cur_pos")?.unwrap_or_default(),
    };
    let mut inputs = Vec::from([q, k, v].map(Some));
    for name in ["cur_pos_tensor", "page_table_tensor", "attn_mask"] {
        inputs.push(call.optional_tensor(name)?);
    }
    let result = call.graph.apply(attention, inputs)?;
    call.placed_as_returned([result])
}
