//! The range of settings over which the norms and attention were compared with the simulator, in
//! every mode. The other operations treat each element alike, so their size does not matter.

use super::{AttentionKernel, NormKernel, SdpaShape};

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
