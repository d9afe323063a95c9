//! How the cores that share the rows of a sharded norm put their sums together.

use super::super::datapath::Datapath;
use crate::hardware::{ShardSpec, TILE};
use crate::tensor::round_to_bf16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowShards {
    /// A shard's height and width, in tiles.
    pub shape: [usize; 2],
    /// The cores that share a row.
    pub cores: usize,
    /// Groups of this many cores add up their own parts first. It is `cores` if there is one stage.
    pub group: usize,
}

impl RowShards {
    /// How ttnn lays out `[height, width]` tiles in these shards, on a device with `device_rows`.
    pub fn new(shard: ShardSpec, [height, width]: [usize; 2], device_rows: usize) -> Self {
        let (ShardSpec { grid: [x, y], shape, col_major }, along) =
            (shard, shard.grid[usize::from(shard.col_major)]);
        if shape[0] != height {
            return Self { shape, cores: along, group: along };
        }
        // All cores share each row. A full rectangle of them adds up its rows or columns first.
        let cores = width.div_ceil(shape[1]);
        let has_stages =
            cores == x * y && x > 1 && if col_major { y == device_rows } else { y > 1 };
        Self { shape, cores, group: if has_stages { along } else { cores } }
    }

    /// Whether no sum is gathered from an idle core. Only the first core of a grid that the shards do
    /// not fill stops short of those.
    pub fn fills(&self, shard: ShardSpec, [height, width]: [usize; 2]) -> bool {
        if self.shape[0] == height {
            height == 1 || self.cores == shard.grid[0] * shard.grid[1]
        } else {
            self.cores == width.div_ceil(self.shape[1])
        }
    }

    /// The mean of a row in this row of tiles. Each core scales its own sum, and so does the one that gathers them. Both
    /// factors are bf16, so a width or a count of cores that is no power of two biases the mean.
    pub(super) fn mean(&self, path: Datapath, tile_row: usize, row: &[f32]) -> f32 {
        let of_core = round_to_bf16(self.cores as f32 / row.len() as f32);
        let of_row = round_to_bf16((self.cores as f32).recip());
        let shards = row.chunks(self.shape[1] * TILE);
        let mut parts: Vec<f32> = shards.map(|shard| path.sum_row(0.0, shard, of_core)).collect();
        // The cores of a group share out the rows to gather, and each starts with its own part.
        let gatherer = tile_row % self.shape[0] / self.shape[0].div_ceil(self.group);
        parts.chunks_mut(self.group).for_each(|group| group.rotate_left(gatherer % group.len()));
        let gather = |start: f32, parts: &[f32], scaler: f32| {
            parts.iter().fold(start, |sum, &part| path.sum_row(sum, &[part], scaler))
        };
        let (first, others) = parts.split_at(self.group.min(parts.len()));
        let groups: Vec<f32> =
            others.chunks(self.group).map(|parts| gather(0.0, parts, 1.0)).collect();
        gather(gather(0.0, first, of_row), &groups, of_row)
    }
}
