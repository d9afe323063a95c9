//! Attention over a prompt, and over a K/V cache.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::graph::Value;
use crate::hardware::{Grid, TILE};
use crate::ops::{Scalar, Sdpa, SdpaDecode};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.transformer.scaled_dot_product_attention", prompt),
    ("ttnn.transformer.scaled_dot_product_attention_decode", decode),
    ("ttnn.transformer.paged_scaled_dot_product_attention_decode", decode),
];

const OPERANDS: &[&str] = &["input_tensor_q", "input_tensor_k", "input_tensor_v"];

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
fn scale(call: &mut Reading) -> Result<f64> {
    let q = call.tensor(OPERANDS[0])?;
    let default = (call.spec(q)?.cols() as f32).sqrt().recip();
    Ok(call.get::<Option<Scalar>>("scale")?.map_or(default.into(), |scale| scale.0))
}

fn prompt(call: &mut Reading) -> Result<Vec<Value>> {
    let inputs = [call.inputs(OPERANDS)?, call.inputs(&["attn_mask"])?].concat();
    let config = config(call)?;
    let config = config.as_ref();
    let grid = config.map(|config| config.compute_with_storage_grid_size);
    let attention = Sdpa {
        scale: scale(call)?,
        q_chunk: config.map_or(TILE, |config| config.q_chunk_size),
        k_chunk: config.map_or(TILE, |config| config.k_chunk_size),
        compute: call.compute("SDPA")?,
        is_causal: call.get("is_causal")?,
        exp_approx_mode: exp_approx_mode(config),
        grid: grid.filter(|&grid| grid != call.watched.grid),
        output_concat_heads: call.get_or_default("output_concat_heads")?,
    };
    call.apply(attention, inputs)
}

fn decode(call: &mut Reading) -> Result<Vec<Value>> {
    // With several users, ttnn returns too small a result, and the model refuses the shapes.
    call.accept(&["share_cache"]);
    let mut inputs = call.inputs(OPERANDS)?;
    inputs.extend(call.inputs(&["cur_pos_tensor", "page_table_tensor", "attn_mask"])?);
    let config = config(call)?;
    let config = config.as_ref();
    let attention = SdpaDecode {
        scale: scale(call)?,
        k_chunk: config.map(|config| config.k_chunk_size),
        grid: config.map(|config| config.compute_with_storage_grid_size),
        max_cores_per_head_batch: config.map(|config| config.max_cores_per_head_batch),
        compute: call.compute("SdpaDecode")?,
        is_causal: call.get("is_causal")?,
        exp_approx_mode: exp_approx_mode(config),
        sliding_window_size: call.get("sliding_window_size")?,
        cur_pos: call.get_or_default("cur_pos")?,
    };
    call.apply_placed(attention, inputs)
}
