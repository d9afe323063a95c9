//! The range of settings over which the norms and attention were compared with the simulator, in
//! every mode. The other operations treat each element alike, so their size does not matter.

use super::{AttentionKernel, DecodeAttention, NormKernel, SdpaShape};
use crate::hardware::tiles;

const WIDEST_ROW: usize = 12_800;
const LARGEST_HEAD: usize = 384;
const LARGEST_CHUNK: usize = 512;
const LARGEST_CAUSAL_HEAD: usize = 256;

impl NormKernel {
    /// Why the bits are not vouched for, if they are not.
    pub fn unverified(&self, width: usize) -> Option<String> {
        unusual(self.name(), "eps", self.eps)
            .or_else(|| beyond(self.name(), "width", width, WIDEST_ROW))
    }
}

impl AttentionKernel {
    /// Why the bits are not vouched for, if they are not.
    pub fn unverified(&self, shape: &SdpaShape) -> Option<String> {
        let causal = || beyond("causal sdpa", "head size", shape.head_dim, LARGEST_CAUSAL_HEAD);
        unusual("sdpa", "scale", self.scale)
            .or_else(|| beyond("sdpa", "head size", shape.head_dim, LARGEST_HEAD))
            .or_else(|| beyond("sdpa", "chunk", self.q_chunk.max(self.k_chunk), LARGEST_CHUNK))
            .or_else(|| causal().filter(|_| self.causal))
    }
}

impl DecodeAttention {
    /// Why the bits are not vouched for, if they are not.
    pub fn unverified(&self, head_dim: usize) -> Option<String> {
        let (width, registers) = (tiles(head_dim), self.compute.register_tiles());
        if width > registers && !width.is_multiple_of(registers) {
            return Some(format!(
                "ttnn's decode attention leaves out the end of a head of {head_dim}"
            ));
        }
        if self.window.is_some() && self.k_chunk.is_none() {
            return Some("a sliding window with a k_chunk of 0".into());
        }
        unusual("decode attention", "scale", self.scale)
            .or_else(|| beyond("decode attention", "head size", head_dim, LARGEST_CAUSAL_HEAD))
            .or_else(|| beyond("decode attention", "chunk", self.k_chunk?, LARGEST_CHUNK))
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
