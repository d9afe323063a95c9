//! Which row of a mask ttnn adds to each row of scores. It finds the row by counting tiles, and does
//! not broadcast as torch would.

use crate::hardware::{DType, TILE, matrices, tiles};
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MaskKind {
    /// One row for each batch: the first of a row of tiles.
    Row,
    /// The same from a row-major tensor, cut into pieces of 32.
    RowMajor,
    /// A matrix for each batch, which its heads share.
    Causal,
    /// One matrix for all batches.
    CausalForAll,
    /// A row for each row of scores, in the same shards.
    Sharded,
}

/// The scores are multiplied by `scale`, and then the mask is added.
#[derive(Debug, Clone, PartialEq)]
pub struct ScoreMask {
    pub scale: f32,
    pub kind: MaskKind,
    pub shape: Vec<usize>,
    pub dtype: DType,
}

/// The rows of tiles in one batch of scores. ttnn extends their shape to four dimensions.
fn batch_height(scores: &[usize]) -> usize {
    let [count, rows, _] = matrices(scores);
    count * tiles(rows) / if scores.len() < 4 { 1 } else { scores[0] }
}

impl ScoreMask {
    /// What is added to row `index` of the scores. It is empty where the mask has only padding.
    pub(super) fn row<'a>(
        &self,
        values: &'a Tensor,
        scores: &[usize],
        shard_height: Option<usize>,
        index: usize,
    ) -> &'a [f32] {
        let ([_, rows, _], [_, own_rows, _]) = (matrices(scores), matrices(&self.shape));
        let (tile_row, offset) =
            (index / rows * tiles(rows) + index % rows / TILE, index % rows % TILE);
        let source = self.tile_row(scores, shard_height, tile_row);
        let (start, length) = if self.kind == MaskKind::RowMajor {
            let width = values.rows() * values.cols();
            (source * width, width)
        } else {
            let offset = if self.kind == MaskKind::Row { 0 } else { offset };
            let row = source % tiles(own_rows) * TILE + offset;
            let length = if row < own_rows { values.cols() } else { 0 };
            ((source / tiles(own_rows) * own_rows + row) * values.cols(), length)
        };
        values.data().get(start..start + length).unwrap_or_default()
    }

    /// The mask's row of tiles for a row of tiles of scores, both counted through all matrices.
    fn tile_row(&self, scores: &[usize], shard_height: Option<usize>, tile_row: usize) -> usize {
        let (batch_height, own_height) = (batch_height(scores), tiles(matrices(&self.shape)[1]));
        // A core keeps one batch's mask, and the first batch's if its shard spans several.
        let (batch, within) = match shard_height {
            Some(height) => (
                (tile_row / height).checked_div(batch_height / height).unwrap_or(0),
                tile_row % height,
            ),
            None => (tile_row / batch_height, tile_row % batch_height),
        };
        match self.kind {
            MaskKind::Row | MaskKind::RowMajor => batch,
            MaskKind::Causal => batch * own_height + within % own_height,
            MaskKind::CausalForAll => tile_row % own_height,
            MaskKind::Sharded => tile_row,
        }
    }

    pub(super) fn unverified(
        &self,
        scores: &[usize],
        shard_height: Option<usize>,
        cores: usize,
    ) -> Option<String> {
        let ([count, rows, cols], [own_count, own_rows, own_cols]) =
            (matrices(scores), matrices(&self.shape));
        let (height, own_height) = (count * tiles(rows), tiles(own_rows));
        let width = tiles(cols);
        let (available, own_width) = match self.kind {
            MaskKind::RowMajor => (own_count, own_rows),
            _ => (own_count * own_height, tiles(own_cols)),
        };
        // A core with several rows of tiles takes a causal mask to be square.
        let keeps_count = match (self.kind, shard_height) {
            (MaskKind::Causal, Some(shard)) => shard.is_multiple_of(own_height),
            (MaskKind::Causal, None) => height <= cores || [own_height, tiles(rows)] == [width; 2],
            _ => true,
        };
        let is_inside = self.tile_row(scores, shard_height, height - 1) < available;
        (!(own_width == width && keeps_count && is_inside)).then(|| {
            format!("a mask of {:?} that ttnn misreads for scores of {scores:?}", self.shape)
        })
    }
}
