//! The range of settings over which the operations were compared with the simulator.

use super::SdpaShape;
use crate::hardware::{LayerNormConfig, SdpaConfig};

const WIDEST_ROW: usize = 12_800;
const LARGEST_HEAD: usize = 384;
const LARGEST_CHUNK: usize = 512;

/// Why a layer norm's bits are not vouched for, if they are not.
pub fn unverified_layer_norm(width: usize, config: &LayerNormConfig) -> Option<String> {
    packer_accumulation("layer_norm", config.compute.packer_l1_acc)
        .or_else(|| beyond("layer_norm", "width", width, WIDEST_ROW))
}

/// Why an attention's bits are not vouched for, if they are not.
pub fn unverified_sdpa(shape: &SdpaShape, config: &SdpaConfig) -> Option<String> {
    packer_accumulation("sdpa", config.compute.packer_l1_acc)
        .or_else(|| beyond("sdpa", "head size", shape.head_dim, LARGEST_HEAD))
        .or_else(|| beyond("sdpa", "chunk", config.q_chunk.max(config.k_chunk), LARGEST_CHUNK))
}

fn packer_accumulation(op: &str, is_on: bool) -> Option<String> {
    is_on.then(|| format!("{op} with packer_l1_acc was not checked against the simulator"))
}

fn beyond(op: &str, what: &str, size: usize, largest: usize) -> Option<String> {
    (size > largest).then(|| {
        format!("{op} was checked against the simulator up to a {what} of {largest}, not {size}")
    })
}
