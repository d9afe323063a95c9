//! The settings of decode attention, and how they deal a head's keys out to cores.

use std::ops::Range;

use crate::hardware::{ComputeConfig, DType, TILE};

/// All that decides the bits of a decode attention.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DecodeAttention {
    pub scale: f32,
    /// In keys. Without one, the chunk grows with the position until it fills the registers.
    pub k_chunk: Option<usize>,
    /// How many cores share each head of keys.
    pub cores_per_head: usize,
    /// Only this many of the latest keys are seen.
    pub window: Option<usize>,
    pub compute: ComputeConfig,
    pub exp_approx: bool,
    /// Whether the queries fit tiles of 16 rows, for which the kernel sums in another order.
    pub half_tiles: bool,
    /// The queries and the result are in this format.
    pub q_dtype: DType,
}

impl DecodeAttention {
    /// The tiles in a chunk, if `last` is the last key that is seen.
    pub fn chunk_tiles(&self, last: usize) -> usize {
        let growing = (last / TILE + 1).next_power_of_two().min(self.compute.register_tiles());
        self.k_chunk.map_or(growing, |keys| keys / TILE)
    }

    /// The keys that a query at `position` sees.
    pub fn seen(&self, position: usize) -> Range<usize> {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))..position + 1
    }

    /// The chunks that fall to a core. The last core is the root of the tree, and always has some.
    pub fn share(&self, chunks: &Range<usize>, core: usize) -> Range<usize> {
        let (count, cores) = (chunks.len(), self.cores_per_head);
        let start = |core: usize| match cores.checked_sub(count) {
            Some(idle) => core.saturating_sub(idle),
            None => core * (count / cores) + core.min(count % cores),
        };
        chunks.start + start(core)..chunks.start + start(core + 1)
    }
}
