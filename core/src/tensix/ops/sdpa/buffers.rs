//! Whether ttnn takes an attention, and what it needs of L1.

use super::blocking::{Chunking, row_group};
use super::{AttentionKernel, SdpaShape};
use crate::hardware::rule::require;
use crate::hardware::{DType, Fidelity, Grid, TILE, l1, tiles};

/// A chunk of this many rows is far beyond L1, and safe to multiply.
const MAX_CHUNK: usize = 1 << 16;

impl AttentionKernel {
    /// The address at which a core's circular buffers end, unless ttnn refuses the settings or fails
    /// on them. Without a grid, it must do so on every grid.
    pub fn check(&self, shape: &SdpaShape, grid: Option<Grid>) -> Result<u64, String> {
        require!(!(self.causal && shape.masked), "causal attention takes no mask");
        require!(
            !self.causal || shape.queries == shape.keys,
            "causal attention needs as many queries as keys, not {} and {}",
            shape.queries,
            shape.keys
        );
        for (name, size) in
            [("head_dim", shape.head_dim), ("q_chunk", self.q_chunk), ("k_chunk", self.k_chunk)]
        {
            require!(
                size.is_multiple_of(TILE) && (TILE..=MAX_CHUNK).contains(&size),
                "{name} is {size}; it must be a multiple of {TILE} from {TILE} to {MAX_CHUNK}"
            );
        }
        let end = l1::buffers_end(self.buffer_bytes(shape, grid))?;
        // At LoFi the recorded instructions name the operand to keep, and ttnn reuses them unchanged.
        let is_lofi_16 = self.compute.fidelity == Fidelity::LoFi && !self.compute.fp32_acc;
        require!(
            !(is_lofi_16 && Chunking::new(shape, self).swaps_kept_operand()),
            "at LoFi without fp32_acc, ttnn 0.81.1's attention kernel hangs or faults on the \
             simulator with chunks of {}/{} at this shape; use a q_chunk of 32, HiFi2 or fp32_acc",
            self.q_chunk,
            self.k_chunk
        );
        Ok(end)
    }

    /// The chunks must be whole tiles.
    fn buffer_bytes(&self, shape: &SdpaShape, grid: Option<Grid>) -> usize {
        let [q, k, head] = [self.q_chunk, self.k_chunk, shape.head_dim].map(tiles);
        let bf16 = DType::Bf16.tile_bytes();
        let fp32_acc = self.compute.fp32_acc;
        let q_chunks = shape.queries.div_ceil(self.q_chunk);
        // Causal chunks are dealt out in pairs where they can be, an early one with a late one.
        let in_pairs = self.causal && q_chunks.is_multiple_of(2);
        let in_turns = grid.is_some_and(|[x, y]| shape.heads * q_chunks > x * y);
        let q_buffers = if in_pairs || in_turns { 2 } else { 1 };
        let passes_on = in_pairs && grid.is_some_and(|grid| self.passes_on(shape, grid));
        let queue = if passes_on { 128 } else { 0 };
        let kv_chunks = if passes_on && self.holds_third_chunk(shape) { 3 } else { 2 };
        let padded =
            !shape.queries.is_multiple_of(self.q_chunk) || !shape.keys.is_multiple_of(self.k_chunk);
        let mask = match (shape.masked, padded, fp32_acc) {
            _ if self.causal => 2 * bf16,
            (true, _, _) => 2 * q * k * self.mask_dtype.tile_bytes(),
            (false, true, true) => 2 * q * k * DType::Bfp4.tile_bytes(),
            (false, true, false) => (1 + usize::from(!shape.keys.is_multiple_of(TILE))) * bf16,
            (false, false, _) => 0,
        };
        let scores_and_sums = (q * k + 2 * q) * self.compute.register_format().tile_bytes();
        let output_rows = if fp32_acc { q } else { 2 * row_group(q, head) };
        let queries_and_output = (q_buffers * q + output_rows) * head * self.q_dtype.tile_bytes();
        // Two running outputs, two maxima, the rescaling factors, two constants and a reciprocal.
        let bf16_tiles = 2 * q * head + 3 * q + 2 + usize::from(!fp32_acc);
        let keys_and_values = 2 * kv_chunks * k * head * self.kv_dtype.tile_bytes();
        queue + mask + scores_and_sums + queries_and_output + bf16_tiles * bf16 + keys_and_values
    }

    /// Whether causal cores pass keys and values on to the next, through a small queue. Every pair of
    /// query chunks must then take as many steps.
    fn passes_on(&self, shape: &SdpaShape, [columns, rows]: Grid) -> bool {
        let q_chunks = shape.queries.div_ceil(self.q_chunk);
        let steps = |chunk: usize| (chunk * self.q_chunk).min(shape.keys).div_ceil(self.k_chunk);
        let pair = |early: usize| steps(early) + steps(q_chunks + 1 - early);
        let fewest_cores = match (self.compute.fp32_acc, self.kv_dtype == DType::Bf16) {
            (true, false) => return false,
            (false, true) if shape.head_dim >= 128 => 32,
            _ => 64,
        };
        self.q_chunk <= 128
            && columns * rows >= fewest_cores
            && (1..=q_chunks / 2).all(|early| pair(early) == pair(1))
    }

    /// The writer passes them on, from a third chunk of each, where ttnn's own estimate leaves room.
    fn holds_third_chunk(&self, shape: &SdpaShape) -> bool {
        let [q, k, head] = [self.q_chunk, self.k_chunk, shape.head_dim].map(tiles);
        let bf16 = DType::Bf16.tile_bytes();
        let estimate = 3 * q * head * self.q_dtype.tile_bytes()
            + 6 * k * head * self.kv_dtype.tile_bytes()
            + q * (2 * head + k + 2) * self.compute.register_format().tile_bytes()
            + 7 * q * bf16;
        q > 2 && k <= 8 && estimate as u64 <= l1::TENSOR_ROOM
    }
}
