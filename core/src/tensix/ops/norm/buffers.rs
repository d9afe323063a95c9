//! The L1 that a norm takes, which also decides its kernel.

use super::kernel::NormMethod;
use super::shards::RowShards;
use crate::hardware::{ComputeConfig, DType, TILE, tiles};

const BF16: usize = 2048;

/// All that decides the size of a norm's circular buffers.
#[derive(Debug, Clone, PartialEq)]
pub struct NormBuffers {
    pub rms: bool,
    pub compute: ComputeConfig,
    pub width: usize,
    pub dtype: DType,
    pub residual: Option<DType>,
    /// The formats of the weight and the bias, as far as there are any.
    pub vectors: Vec<DType>,
    pub row_major_input: bool,
    pub row_major_vectors: bool,
}

impl NormBuffers {
    /// The kernel for an interleaved tensor, and the bytes of its buffers, unless none fits. ttnn lets
    /// them take 95% of what is free, and shortens the pieces of a streamed row until they do.
    pub fn interleaved(&self, free_l1: u64) -> Option<(NormMethod, usize)> {
        let (block, fits) =
            (self.compute.register_tiles(), |bytes: usize| (bytes as u64) < free_l1 * 95 / 100);
        let blocks = tiles(self.width).div_ceil(block);
        let resident = self.interleaved_bytes(blocks * block, false);
        // Only the kernel for a row-major input can stream row-major vectors.
        if fits(resident) || self.row_major_vectors && !self.row_major_input {
            return Some((NormMethod::Resident, resident));
        }
        let most = if self.vectors.is_empty() && self.dtype != DType::Fp32 { 14 } else { 7 };
        let sizes = (1..=blocks.min(most)).map(|count| self.interleaved_bytes(count * block, true));
        sizes.rev().find(|&bytes| fits(bytes)).map(|bytes| (NormMethod::Streamed, bytes))
    }

    fn vector_tiles(&self) -> usize {
        self.vectors.iter().map(|dtype| dtype.tile_bytes()).sum()
    }

    /// The buffers for `row` tiles, which are a piece of the row if it is `streamed`.
    fn interleaved_bytes(&self, row: usize, streamed: bool) -> usize {
        let (block, working) =
            (self.compute.register_tiles(), self.compute.register_format().tile_bytes());
        let input_and_output = match (self.row_major_input, streamed) {
            (true, true) => 6 * block,
            (true, false) => 2 * row + 4 * block,
            _ if self.residual.is_some() => 4 * block,
            _ => row + 2 * block,
        };
        let (centres, adds) = (!self.rms, self.residual.is_some());
        // The squares, the values that they are of, and a sum that still has its mean.
        let rows = 1 + usize::from(centres || adds || streamed) + usize::from(centres && adds);
        let statistics = 10 + 2 * usize::from(centres) + usize::from(streamed);
        let on_the_way = if self.vectors.is_empty() { 0 } else { 2 * block };
        input_and_output * self.dtype.tile_bytes()
            + self.residual.map_or(0, |dtype| 2 * block * dtype.tile_bytes())
            + row * self.vector_tiles()
            + (rows * row + statistics + on_the_way) * working
            + 4 * BF16
    }

    pub fn sharded_bytes(&self, shards: RowShards) -> usize {
        let RowShards { shape: [height, width], cores, group } = shards;
        let (passes, is_ragged) = (if self.rms { 1 } else { 2 }, !self.width.is_multiple_of(TILE));
        let gathered = if group < cores {
            group + cores / group - 1
        } else {
            tiles(self.width).div_ceil(width)
        };
        let statistics = passes * (2 * height + gathered) + height + height.div_ceil(group) + 1;
        let copies = 2 + usize::from(is_ragged && !self.rms);
        let constants = 2 + if is_ragged { width } else { 0 };
        (statistics + copies * height * width) * self.compute.register_format().tile_bytes()
            + width * self.vector_tiles()
            + constants * BF16
    }
}
