//! The sizes of an attention, and whether ttnn takes them.

use anyhow::{Result, bail, ensure};

use super::blocking::{Blocking, row_group};
use crate::hardware::{DType, Fidelity, Grid, SdpaConfig, TILE, l1, tiles};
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

    pub(crate) fn of_shapes(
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

    /// Why ttnn would refuse these settings or fail on them; without a grid, on every grid.
    pub fn refusal(
        &self,
        kv_dtype: DType,
        config: &SdpaConfig,
        grid: Option<Grid>,
    ) -> Option<String> {
        self.check(kv_dtype, config, grid).err()
    }

    /// The address at which a core's circular buffers end, unless ttnn refuses the settings.
    pub(crate) fn check(
        &self,
        kv_dtype: DType,
        config: &SdpaConfig,
        grid: Option<Grid>,
    ) -> Result<u64, String> {
        for (name, size) in
            [("head_dim", self.head_dim), ("q_chunk", config.q_chunk), ("k_chunk", config.k_chunk)]
        {
            if !(size.is_multiple_of(TILE) && (TILE..=MAX_CHUNK).contains(&size)) {
                return Err(format!(
                    "{name} is {size}; it must be a multiple of {TILE} from {TILE} to {MAX_CHUNK}"
                ));
            }
        }
        let end = l1::buffers_end(self.buffer_bytes(kv_dtype, config, grid))?;
        // At LoFi the recorded instructions name the operand to keep, and ttnn reuses them unchanged.
        let is_lofi_16 = config.compute.fidelity == Fidelity::LoFi && !config.compute.fp32_acc;
        if is_lofi_16 && Blocking::new(self, config).swaps_kept_operand() {
            return Err(format!(
                "at LoFi without fp32_acc, ttnn 0.81.1's attention kernel hangs or faults on the \
                 simulator with chunks of {}/{} at this shape; use a q_chunk of 32, HiFi2 or fp32_acc",
                config.q_chunk, config.k_chunk
            ));
        }
        Ok(end)
    }

    fn buffer_bytes(&self, kv_dtype: DType, config: &SdpaConfig, grid: Option<Grid>) -> usize {
        let [q, k, head] = [config.q_chunk, config.k_chunk, self.head_dim].map(tiles);
        let bf16 = DType::Bf16.tile_bytes();
        let fp32_acc = config.compute.fp32_acc;
        let q_chunks = self.heads * self.queries.div_ceil(config.q_chunk);
        let q_buffers = if grid.is_some_and(|[x, y]| q_chunks > x * y) { 2 } else { 1 };
        let padded = !self.queries.is_multiple_of(config.q_chunk)
            || !self.keys.is_multiple_of(config.k_chunk);
        let mask = match (self.masked, padded, fp32_acc) {
            (true, _, _) => 2 * q * k * bf16,
            (false, true, true) => 2 * q * k * DType::Bfp4.tile_bytes(),
            (false, true, false) => (1 + usize::from(!self.keys.is_multiple_of(TILE))) * bf16,
            (false, false, _) => 0,
        };
        let scores_and_sums = (q * k + 2 * q) * if fp32_acc { 2 * bf16 } else { bf16 };
        let output = if fp32_acc { q * head } else { 2 * row_group(q, head) * head + 1 };
        // Queries, two running outputs, two maxima, the rescaling factors and two constants.
        let bf16_tiles = (q_buffers + 2) * q * head + 3 * q + 2 + output;
        let keys_and_values = 4 * k * head * kv_dtype.tile_bytes();
        mask + scores_and_sums + bf16_tiles * bf16 + keys_and_values
    }
}
