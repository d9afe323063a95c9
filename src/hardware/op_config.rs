//! The settings of the operations other than matmul.

use serde::{Deserialize, Serialize};

use super::ComputeConfig;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LayerNormConfig {
    pub eps: f32,
    pub compute: ComputeConfig,
}

/// Chunk sizes are in rows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SdpaConfig {
    pub scale: f32,
    pub q_chunk: usize,
    pub k_chunk: usize,
    pub compute: ComputeConfig,
}
