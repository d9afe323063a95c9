//! What is known of a tensor on the device without its values: its shape, format and placement.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{DType, Grid, MAX_DIMENSION, tiles};
use crate::named_enum;

named_enum! {
    /// Where a tensor's tiles lie. `dram` and `l1` are interleaved.
    #[derive(Default)]
    pub enum Placement as "memory" {
        #[default]
        Dram = "dram",
        L1 = "l1",
        L1WidthSharded = "l1_width_sharded",
        L1HeightSharded = "l1_height_sharded",
        L1BlockSharded = "l1_block_sharded",
        DramWidthSharded = "dram_width_sharded",
    }
}

impl Placement {
    pub fn is_in_l1(self) -> bool {
        !matches!(self, Self::Dram | Self::DramWidthSharded)
    }

    pub fn is_sharded(self) -> bool {
        !matches!(self, Self::Dram | Self::L1)
    }

    /// The cores of a shard grid along a tensor's height, and along its width.
    pub fn cores_along(self, [x, y]: Grid, col_major: bool) -> [usize; 2] {
        match self {
            Self::L1BlockSharded if col_major => [x, y],
            Self::L1BlockSharded => [y, x],
            Self::L1HeightSharded => [x.saturating_mul(y), 1],
            _ => [1, x.saturating_mul(y)],
        }
    }
}

/// How a sharded tensor is dealt out to cores or DRAM banks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[derive(schemars::JsonSchema)]
pub struct ShardSpec {
    pub grid: Grid,
    /// One shard's height and width, in tiles.
    pub shape: [usize; 2],
    #[serde(default)]
    pub col_major: bool,
}

/// ttnn's memory config.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    pub placement: Placement,
    /// Only a sharded tensor has this.
    pub shard: Option<ShardSpec>,
}

impl Memory {
    pub fn check(&self) -> Result<()> {
        let Self { placement, shard } = self;
        let mut sides = shard.iter().flat_map(|shard| shard.grid.into_iter().chain(shard.shape));
        ensure!(
            sides.all(|side| (1..=MAX_DIMENSION).contains(&side)),
            "each side of a shard's grid and shape must be from 1 to {MAX_DIMENSION}"
        );
        ensure!(shard.is_none() || placement.is_sharded(), "{placement} takes no `shard`");
        Ok(())
    }
}

impl From<Placement> for Memory {
    fn from(placement: Placement) -> Self {
        Self { placement, shard: None }
    }
}

/// The type of a value in a graph.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spec {
    pub shape: Vec<usize>,
    pub format: DType,
    pub memory: Memory,
    /// Its values lie row by row, and not in tiles.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub row_major: bool,
}

/// How many matrices a shape holds, and the rows and columns of each.
pub fn matrices(shape: &[usize]) -> [usize; 3] {
    let mut sizes = shape.iter().rev().copied();
    let [cols, rows] = [sizes.next(), sizes.next()].map(|size| size.unwrap_or(1));
    [sizes.product(), rows, cols]
}

impl Spec {
    /// A tensor interleaved in DRAM.
    pub fn new(shape: impl Into<Vec<usize>>, format: DType) -> Self {
        Self { shape: shape.into(), format, memory: Memory::default(), row_major: false }
    }

    /// Refuses a shape that is empty, or so large that counting its bytes could overflow.
    pub fn check_shape(shape: &[usize]) -> Result<()> {
        ensure!(
            !shape.is_empty() && shape.iter().all(|size| (1..=MAX_DIMENSION).contains(size)),
            "a shape is {shape:?}; each size must be from 1 to {MAX_DIMENSION}"
        );
        let values: f64 = shape.iter().map(|&size| size as f64).product();
        ensure!(values <= 1e12, "a tensor of {shape:?} is far beyond any card's memory");
        Ok(())
    }

    pub fn placed(self, memory: impl Into<Memory>) -> Self {
        Self { memory: memory.into(), ..self }
    }

    /// Its format, for an operation that takes no fp32.
    pub fn dtype(&self) -> Result<DType> {
        self.format.as_operand()
    }

    /// A tensor of another shape, in the same format and place.
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Self {
        Self { shape: shape.into(), ..*self }
    }

    /// See [`matrices`].
    pub fn matrices(&self) -> [usize; 3] {
        matrices(&self.shape)
    }

    /// The size of all its matrices, one above the other.
    pub fn stacked(&self) -> (usize, usize) {
        let [batch, rows, cols] = self.matrices();
        (batch * rows, cols)
    }

    pub fn cols(&self) -> usize {
        self.matrices()[2]
    }

    pub fn values(&self) -> usize {
        self.shape.iter().product()
    }

    /// The height and width of all its matrices, in tiles. Each matrix is padded to whole tiles.
    pub fn tile_extent(&self) -> [usize; 2] {
        let [batch, rows, cols] = self.matrices();
        [batch.saturating_mul(tiles(rows)), tiles(cols)]
    }

    pub fn tiles(&self) -> usize {
        let [height, width] = self.tile_extent();
        height.saturating_mul(width)
    }

    pub fn bytes(&self) -> f64 {
        self.tiles() as f64 * self.format.tile_bytes() as f64
    }

    /// What the tensor takes from every core's L1. ttnn reserves the same addresses on all cores, even
    /// on those that hold no part of it.
    pub fn l1_bytes(&self, [columns, rows]: Grid) -> u64 {
        let tiles = match self.memory.shard {
            _ if !self.memory.placement.is_in_l1() => 0,
            Some(ShardSpec { shape: [height, width], .. }) => height.saturating_mul(width),
            None => self.tiles().div_ceil(columns * rows),
        };
        (tiles as u64).saturating_mul(self.format.tile_bytes() as u64)
    }
}
