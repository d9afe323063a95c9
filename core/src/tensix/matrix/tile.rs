//! Tiles of values.

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
use super::x86;
use crate::hardware::TILE;

/// A tile of values, by row.
pub type Tile = [[f32; TILE]; TILE];

pub const ZERO_TILE: Tile = [[0.0; TILE]; TILE];

/// Tile `[tile_row, tile_col]` of a row-major matrix with `cols` columns, padded with zeros.
#[inline]
pub fn tile_of(matrix: &[f32], cols: usize, [tile_row, tile_col]: [usize; 2]) -> Tile {
    let mut tile = ZERO_TILE;
    for (target, row) in tile.iter_mut().zip(matrix.chunks_exact(cols).skip(tile_row * TILE)) {
        let rest = row.get(tile_col * TILE..).unwrap_or_default();
        match rest.first_chunk() {
            Some(whole) => *target = *whole,
            None => target[..rest.len()].copy_from_slice(rest),
        }
    }
    tile
}

/// Starts to fetch some rows of a tile column, which lie too far apart for the CPU to guess.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch(matrix: &[f32], cols: usize, rows: Range<usize>, tile_col: usize) {
    // A row of a tile lies in three cache lines at most.
    #[cfg(target_arch = "x86_64")]
    for row in rows {
        let places = [0, TILE / 2, TILE - 1].map(|col| row * cols + tile_col * TILE + col);
        places.into_iter().filter_map(|place| matrix.get(place)).for_each(x86::prefetch);
    }
}
