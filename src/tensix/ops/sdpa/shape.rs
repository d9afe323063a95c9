//! The sizes of an attention, and whether ttnn takes them.

use anyhow::{Result, bail, ensure};

use super::Attention;
use super::blocking::{Blocking, row_group};
use crate::hardware::{DType, Fidelity, Grid, TILE, l1, tiles};
use crate::tensor::Tensor;

/// A chunk of this many rows is far beyond L1, and safe to multiply.
const MAX_CHUNK: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SdpaShape {
    /// Over the whole batch.
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub head_dim: usize,
    pub masked: bool,
}

impl SdpaShape {
    pub fn of(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<&Tensor>) -> Result<Self> {
        Self::of_shapes(q.shape(), k.shape(), v.shape(), mask.map(Tensor::shape))
    }

    pub fn of_shapes(
        q: &[usize],
        k: &[usize],
        v: &[usize],
        mask: Option<&[usize]>,
    ) -> Result<Self> {
        let (&[batch, heads, queries, head_dim], &[k_batch, k_heads, keys, k_dim]) = (q, k) else {
            bail!("attention takes [batch, heads, seq, head_dim], but q is {q:?} and k is {k:?}");
        };
        ensure!(
            !q.contains(&0)
                && !k.contains(&0)
                && (k_batch, k_dim) == (batch, head_dim)
                && heads.is_multiple_of(k_heads)
                && v == k,
            "q of {q:?} cannot attend to k of {k:?} and v of {v:?}"
        );
        if let Some(mask) = mask {
            ensure!(
                matches!(*mask, [b, h, rows, cols] if [1, batch].contains(&b)
                    && [1, heads].contains(&h) && [rows, cols] == [queries, keys]),
                "a mask of {mask:?} does not fit scores of {:?}",
                [batch, heads, queries, keys]
            );
        }
        Ok(Self { heads: batch * heads, queries, keys, head_dim, masked: mask.is_some() })
    }
}

impl Attention {
    /// The address at which a core's circular buffers end, unless ttnn refuses the settings or fails
    /// on them. Without a grid, it must do so on every grid.
    pub fn check(&self, shape: &SdpaShape, grid: Option<Grid>) -> Result<u64, String> {
        if self.causal && shape.masked {
            return Err("causal attention takes no mask".into());
        }
        if self.causal && shape.queries != shape.keys {
            return Err(format!(
                "causal attention needs as many queries as keys, not {} and {}",
                shape.queries, shape.keys
            ));
        }
        for (name, size) in
            [("head_dim", shape.head_dim), ("q_chunk", self.q_chunk), ("k_chunk", self.k_chunk)]
        {
            if !(size.is_multiple_of(TILE) && (TILE..=MAX_CHUNK).contains(&size)) {
                return Err(format!(
                    "{name} is {size}; it must be a multiple of {TILE} from {TILE} to {MAX_CHUNK}"
                ));
            }
        }
        let end = l1::buffers_end(self.buffer_bytes(shape, grid))?;
        // At LoFi the recorded instructions name the operand to keep, and ttnn reuses them unchanged.
        let is_lofi_16 = self.compute.fidelity == Fidelity::LoFi && !self.compute.fp32_acc;
        if is_lofi_16 && Blocking::new(shape, self).swaps_kept_operand() {
            return Err(format!(
                "at LoFi without fp32_acc, ttnn 0.81.1's attention kernel hangs or faults on the \
                 simulator with chunks of {}/{} at this shape; use a q_chunk of 32, HiFi2 or fp32_acc",
                self.q_chunk, self.k_chunk
            ));
        }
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
        // Cores with short pairs pass keys and values on through a small queue. ttnn also drops it for
        // some sequences of thousands of rows, where this counts 128 B too many.
        let passes_on = in_pairs && q <= 4 && (!fp32_acc || self.kv_dtype == DType::Bf16);
        let queue = if passes_on { 128 } else { 0 };
        let padded =
            !shape.queries.is_multiple_of(self.q_chunk) || !shape.keys.is_multiple_of(self.k_chunk);
        let mask = match (shape.masked, padded, fp32_acc) {
            _ if self.causal => 2 * bf16,
            (true, _, _) => 2 * q * k * self.mask_dtype.tile_bytes(),
            (false, true, true) => 2 * q * k * DType::Bfp4.tile_bytes(),
            (false, true, false) => (1 + usize::from(!shape.keys.is_multiple_of(TILE))) * bf16,
            (false, false, _) => 0,
        };
        let scores_and_sums = (q * k + 2 * q) * if fp32_acc { 2 * bf16 } else { bf16 };
        let output_rows = if fp32_acc { q } else { 2 * row_group(q, head) };
        let queries_and_output = (q_buffers * q + output_rows) * head * self.q_dtype.tile_bytes();
        // Two running outputs, two maxima, the rescaling factors, two constants and a reciprocal.
        let bf16_tiles = 2 * q * head + 3 * q + 2 + usize::from(!fp32_acc);
        let keys_and_values = 4 * k * head * self.kv_dtype.tile_bytes();
        queue + mask + scores_and_sums + queries_and_output + bf16_tiles * bf16 + keys_and_values
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{ComputeConfig, P150_GRID};

    /// Each figure is from ttnn 0.81.1's refusal on the mock device.
    #[test]
    fn causal_buffers_end_where_ttnn_says() {
        for ([heads, seq, head_dim, q_chunk, k_chunk], fp32_acc, [q_dtype, kv_dtype], end) in [
            ([32, 1024, 128, 352, 512], true, [DType::Bfp8, DType::Bf16], 1_798_784),
            ([120, 2253, 384, 352, 672], false, [DType::Bf16, DType::Bf16], 3_902_592),
            ([32, 512, 256, 128, 672], true, [DType::Bf16, DType::Bf16], 2_225_408),
            ([120, 1024, 128, 512, 672], true, [DType::Bfp8, DType::Bf16], 2_884_736),
        ] {
            let compute = ComputeConfig::new(Fidelity::HiFi2, fp32_acc);
            let shape = SdpaShape { heads, queries: seq, keys: seq, head_dim, masked: false };
            let causal = Attention {
                scale: 1.0,
                q_chunk,
                k_chunk,
                compute,
                causal: true,
                exp_approx: false,
                q_dtype,
                kv_dtype,
                mask_dtype: DType::Bf16,
            };
            assert_eq!(
                causal.buffer_bytes(&shape, Some(P150_GRID)) as u64 + l1::RESERVED_BYTES,
                end,
                "{shape:?}"
            );
        }
    }
}
