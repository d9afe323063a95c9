//! The range of settings over which the norms and attention were compared with the simulator, in
//! every mode. The other operations treat each element alike, so their size does not matter.

use super::{Attention, Norm, SdpaShape};
use crate::hardware::{LayerNormConfig, SdpaConfig};

const WIDEST_ROW: usize = 12_800;
const LARGEST_HEAD: usize = 384;
const LARGEST_CHUNK: usize = 512;
const LARGEST_CAUSAL_HEAD: usize = 256;

/// Why a layer norm's bits are not vouched for, if they are not.
pub fn unverified_layer_norm(width: usize, config: &LayerNormConfig) -> Option<String> {
    Norm::layer(*config).unverified(width)
}

impl Norm {
    /// Why the bits are not vouched for, if they are not.
    pub fn unverified(&self, width: usize) -> Option<String> {
        unusual(self.name(), "eps", self.config.eps)
            .or_else(|| beyond(self.name(), "width", width, WIDEST_ROW))
    }
}

/// Why an attention's bits are not vouched for, if they are not.
pub fn unverified_sdpa(shape: &SdpaShape, config: &SdpaConfig) -> Option<String> {
    unusual("sdpa", "scale", config.scale)
        .or_else(|| beyond("sdpa", "head size", shape.head_dim, LARGEST_HEAD))
        .or_else(|| beyond("sdpa", "chunk", config.q_chunk.max(config.k_chunk), LARGEST_CHUNK))
}

impl Attention {
    /// Why the bits are not vouched for, if they are not.
    pub fn unverified(&self, shape: &SdpaShape) -> Option<String> {
        let causal = || beyond("causal sdpa", "head size", shape.head_dim, LARGEST_CAUSAL_HEAD);
        unverified_sdpa(shape, &self.config).or_else(|| causal().filter(|_| self.causal))
    }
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
