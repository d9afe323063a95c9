//! The settings of attention's kernel.

use crate::hardware::{ComputeConfig, DType};

/// All that decides an attention's bits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AttentionKernel {
    pub scale: f32,
    /// Chunk sizes are in rows.
    pub q_chunk: usize,
    pub k_chunk: usize,
    pub compute: ComputeConfig,
    pub causal: bool,
    pub exp_approx: bool,
    /// The queries and the result are in this format.
    pub q_dtype: DType,
    pub kv_dtype: DType,
    pub mask_dtype: DType,
}
