//! A strip is one row of tiles along a head. Both attention kernels work strip by strip.

use crate::hardware::tiles;
use crate::tensix::matrix::{ActivationTile, Tile, tile_of};

/// The strip at `tile_row` of a matrix of queries, as left operands.
pub fn query_strip(queries: &[f32], head_dim: usize, tile_row: usize) -> Vec<ActivationTile> {
    let tile = |col| ActivationTile::new(&tile_of(queries, head_dim, [tile_row, col]));
    (0..tiles(head_dim)).map(tile).collect()
}

/// Copies the first rows of a strip into `rows`.
pub fn write_strip(strip: &[Tile], rows: &mut [f32], head_dim: usize) {
    for (index, row) in rows.chunks_mut(head_dim).enumerate() {
        for (target, tile) in row.as_chunks_mut().0.iter_mut().zip(strip) {
            *target = tile[index];
        }
    }
}

#[inline]
pub fn transposed(tile: &Tile) -> Tile {
    std::array::from_fn(|row| std::array::from_fn(|col| tile[col][row]))
}
