//! Which kernel ttnn picks for a softmax, and the L1 that it takes.

use super::axes::{Direction, LineSoftmax, across_matrices};
use super::mask::{MaskKind, ScoreMask};
use super::scores::{STREAMED_TILES, ScoreSoftmax};
use crate::hardware::rule::require;
use crate::hardware::{ComputeConfig, DType, TILE, l1, tiles};
use crate::tensor::Tensor;

/// All that decides a softmax's bits.
#[derive(Debug, Clone, PartialEq)]
pub struct SoftmaxKernel {
    pub shape: Vec<usize>,
    /// The input and the result are in this format.
    pub dtype: DType,
    pub axis: usize,
    /// Whether the largest value is taken away first. Only the kernels for scores can leave it in.
    pub stable: bool,
    pub compute: ComputeConfig,
    /// Whether ttnn was given `compute`. If it chose it, scores stay in bf16 between steps.
    pub compute_is_stated: bool,
    /// The tile rows of a shard, for the kernel that works on shards in place.
    pub shard_height: Option<usize>,
    pub mask: Option<ScoreMask>,
}

enum SoftmaxMethod {
    Scores { streamed: bool },
    Line { direction: Direction, streamed: bool },
    AcrossMatrices,
}

impl SoftmaxKernel {
    pub fn compute(&self, x: &Tensor, mask: Option<&Tensor>) -> Tensor {
        let (compute, dtype) = (self.compute, self.dtype);
        match self.method() {
            SoftmaxMethod::Scores { streamed } => {
                let kernel = ScoreSoftmax {
                    compute,
                    dtype,
                    between: self.between_steps(),
                    stable: self.stable,
                    streamed,
                    hides_padding: self.hides_padding(),
                };
                let rows = self.mask.as_ref().zip(mask).map(|(masking, values)| {
                    (masking, |row| masking.row(values, &self.shape, self.shard_height, row))
                });
                kernel.compute(x, rows)
            }
            SoftmaxMethod::Line { direction, streamed } => {
                LineSoftmax { compute, direction, streamed }.compute(x, dtype)
            }
            SoftmaxMethod::AcrossMatrices => across_matrices(x, self.axis, compute, dtype),
        }
    }

    /// The bytes of a core's circular buffers.
    fn buffer_bytes(&self) -> usize {
        let (bf16, value) = (DType::Bf16.tile_bytes(), self.dtype.tile_bytes());
        let register = self.compute.register_format().tile_bytes();
        match self.method() {
            SoftmaxMethod::Scores { streamed } => {
                let (between, stable) =
                    (self.between_steps().tile_bytes(), usize::from(self.stable));
                let scalers = value.max(bf16) + register + self.mask.as_ref().map_or(0, |_| bf16);
                let statistics = register + stable * between;
                let padding = if self.shard_height.is_some() { 0 } else { bf16 };
                let carried = if streamed { 2 * register + between } else { 0 };
                self.score_bytes(streamed) + scalers + statistics + padding + carried
            }
            SoftmaxMethod::Line { streamed: false, .. } => {
                self.whole_line_bytes() + value.max(bf16)
            }
            SoftmaxMethod::Line { streamed: true, .. } => {
                4 * value + 3 * value.max(bf16) + 6 * register
            }
            SoftmaxMethod::AcrossMatrices => {
                5 * (value + if self.compute.fp32_acc { register } else { value })
            }
        }
    }

    /// The address at which a core's circular buffers end, unless ttnn refuses the settings.
    pub fn check(&self) -> Result<u64, String> {
        let is_narrow = self.dtype == DType::Fp32 && !self.compute.fp32_acc;
        require!(
            !is_narrow || matches!(self.method(), SoftmaxMethod::Scores { .. }),
            "along this dimension, fp32 needs fp32_acc"
        );
        l1::buffers_end(self.buffer_bytes())
    }

    /// Why the bits are not vouched for, if they are not.
    pub fn unverified(&self, cores: usize) -> Option<String> {
        if self.shard_height.is_some() && !self.width().is_multiple_of(TILE) {
            return Some(format!(
                "a sharded softmax that counts the padding of its rows of {} as values",
                self.width()
            ));
        }
        self.mask.as_ref()?.unverified(&self.shape, self.shard_height, cores)
    }

    fn method(&self) -> SoftmaxMethod {
        let line = |direction| {
            let end = l1::RESERVED_BYTES as usize + self.whole_line_bytes();
            SoftmaxMethod::Line { direction, streamed: end > 512 << 10 }
        };
        match self.shape.len() - self.axis {
            1 if self.shard_height.is_some() => SoftmaxMethod::Scores { streamed: false },
            1 if self.shape.len() <= 4 || self.mask.is_some() => {
                let scale = self.mask.as_ref().map_or(0, |_| DType::Bf16.tile_bytes());
                let bytes = self.score_bytes(false) + 5 * self.between_steps().tile_bytes() + scale;
                SoftmaxMethod::Scores { streamed: 10 * bytes as u64 > 9 * l1::L1_BYTES }
            }
            1 => line(Direction::Row),
            2 => line(Direction::Column),
            _ => SoftmaxMethod::AcrossMatrices,
        }
    }

    fn width(&self) -> usize {
        self.shape[self.axis]
    }

    fn hides_padding(&self) -> bool {
        self.shard_height.is_none() && !self.width().is_multiple_of(TILE)
    }

    /// The format in which scores wait in L1 for the next step.
    fn between_steps(&self) -> DType {
        let follows_registers =
            self.compute_is_stated || self.dtype == DType::Fp32 || self.shard_height.is_some();
        if follows_registers { self.compute.register_format() } else { DType::Bf16 }
    }

    /// The buffers of the kernels for scores that hold more than one tile.
    fn score_bytes(&self, streamed: bool) -> usize {
        let (width, between) = (tiles(self.width()), self.between_steps().tile_bytes());
        let mask_tile = self.mask.as_ref().map(|mask| mask.dtype.tile_bytes());
        if self.shard_height.is_some() {
            let mask_rows = match self.mask.as_ref().map(|mask| mask.kind) {
                Some(MaskKind::Sharded) => 0,
                Some(MaskKind::Causal) => 2,
                _ => 1,
            };
            let masked = mask_tile.map_or(0, |tile| between + mask_rows * tile);
            return width * ((1 + usize::from(self.stable)) * between + masked);
        }
        let block = block_tiles(width, self.compute.register_tiles());
        let row = if streamed { STREAMED_TILES } else { width.next_multiple_of(block) };
        let is_copied = streamed || self.stable && (self.mask.is_some() || self.hides_padding());
        let input = if streamed || self.stable && !is_copied { row } else { 2 * block };
        let scaled = if streamed { row } else { row + block };
        (input + 2 * block) * self.dtype.tile_bytes()
            + (1 + usize::from(is_copied)) * row * between
            + mask_tile.map_or(0, |tile| scaled * between + row * tile)
    }

    /// What ttnn reckons that a row or column takes if it stays in L1, which leaves out one constant.
    fn whole_line_bytes(&self) -> usize {
        let (value, register) =
            (self.dtype.tile_bytes(), self.compute.register_format().tile_bytes());
        let constant = value.max(DType::Bf16.tile_bytes());
        2 * tiles(self.width()) * (value + register) + 2 * constant + 3 * register
    }
}

/// The `most` tiles that the registers hold, or fewer if that divides the row in as few blocks.
fn block_tiles(width: usize, most: usize) -> usize {
    let divides = |size: &usize| ![5, 7].contains(size) && width.is_multiple_of(*size);
    (1..=most).rfind(divides).filter(|size| width / size == width.div_ceil(most)).unwrap_or(most)
}
