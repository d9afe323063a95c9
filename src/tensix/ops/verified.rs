//! The range of settings over which the operations were compared with the simulator.

use super::SdpaShape;
use crate::hardware::{LayerNormConfig, SdpaConfig};

const WIDEST_ROW: usize = 12_800;
const LARGEST_HEAD: usize = 384;
const LARGEST_CHUNK: usize = 512;

/// Why a layer norm's bits are not vouched for, if they are not.
pub fn unverified_layer_norm(width: usize, config: &LayerNormConfig) -> Option<String> {
    unusual("layer_norm", "eps", config.eps)
        .or_else(|| beyond("layer_norm", "width", width, WIDEST_ROW))
}

/// Why an attention's bits are not vouched for, if they are not.
pub fn unverified_sdpa(shape: &SdpaShape, config: &SdpaConfig) -> Option<String> {
    unusual("sdpa", "scale", config.scale)
        .or_else(|| beyond("sdpa", "head size", shape.head_dim, LARGEST_HEAD))
        .or_else(|| beyond("sdpa", "chunk", config.q_chunk.max(config.k_chunk), LARGEST_CHUNK))
}

fn unusual(op: &str, what: &str, value: f32) -> Option<String> {
    (!(0.0..=1.0).contains(&value)).then(|| {
        format!("{op} was not checked against the simulator with {what} outside 0 to 1: {value}")
    })
}

fn beyond(op: &str, what: &str, size: usize, largest: usize) -> Option<String> {
    (size > largest).then(|| {
        format!("{op} was checked against the simulator up to a {what} of {largest}, not {size}")
    })
}
