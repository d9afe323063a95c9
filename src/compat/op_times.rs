//! The released predictions for the operations around a matmul.

use crate::hardware::{Card, DType, Grid, P150_GRID, SdpaConfig, Spec};
use crate::ops::{Inputs, Operation, Sdpa, Signature, dram_stream_us};

/// An elementwise or data-movement operation in DRAM.
#[deprecated = "use the `predict` command"]
pub fn predict_stream_us(bytes_read: f64, bytes_written: f64, card: &Card) -> f64 {
    dram_stream_us([bytes_read, bytes_written], P150_GRID, card)
}

/// Non-causal attention in DRAM, with `heads` counted over the whole batch.
#[allow(clippy::too_many_arguments)]
#[deprecated = "use the `predict` command"]
pub fn predict_sdpa_us(
    heads: usize,
    q_rows: usize,
    k_rows: usize,
    head_dim: usize,
    kv_dtype: DType,
    config: &SdpaConfig,
    grid: Grid,
    card: &Card,
) -> f64 {
    let q = Spec::new([1, heads, q_rows, head_dim], DType::Bf16);
    let k = Some(Spec::new([1, heads, k_rows, head_dim], kv_dtype));
    let types = Signature { inputs: Inputs(vec![Some(q.clone()), k.clone(), k]), outputs: vec![q] };
    Sdpa::from(*config).predict_us(&types, grid, card).unwrap_or(f64::NAN)
}
