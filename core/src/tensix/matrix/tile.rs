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
    copy_tile(&mut tile, matrix, cols, [tile_row, tile_col]);
    tile
}

#[inline(always)]
pub(super) fn copy_tile(
    tile: &mut Tile,
    matrix: &[f32],
    cols: usize,
    [tile_row, tile_col]: [usize; 2],
) {
    let mut rows = matrix.chunks_exact(cols).skip(tile_row * TILE);
    for target in tile {
        let rest = rows.next().and_then(|row| row.get(tile_col * TILE..)).unwrap_or_default();
        if let Some(whole) = rest.first_chunk() {
            *target = *whole;
        } else {
            *target = [0.0; TILE];
            target[..rest.len()].copy_from_slice(rest);
        }
    }
}

/// Asks for the cache line that holds `value`, without waiting for it.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    x86::prefetch(value);
}

/// Starts to fetch some rows of a tile column, which lie too far apart for the CPU to guess.
#[inline]
pub fn prefetch_rows(matrix: &[f32], cols: usize, rows: Range<usize>, tile_col: usize) {
    for row in rows {
        // A row of a tile lies in three cache lines at most.
        for col in [0, TILE / 2, TILE - 1] {
            matrix.get(row * cols + tile_col * TILE + col).inspect(|&value| prefetch(value));
        }
    }
}
