//! The part of a product that is computed and scored.

use crate::hardware::{TILE, tiles};
use crate::tensor::random::Stream;

/// Enough for an error estimate good to about 0.3%.
const SAMPLE_TILES: usize = 64;
const SAMPLE_TILE_ROWS: usize = 4;

/// The output tiles where some tile rows meet some tile columns. Their product needs only those
/// rows of the activations and those columns of the weights, and has the same bits as in the whole.
pub struct TileSample {
    /// This is `None` if the product is computed whole.
    pub tile_columns: Option<Vec<usize>>,
    /// These are places in the batch, and in one entry's output.
    pub entries: Vec<usize>,
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
    m: usize,
}

impl TileSample {
    /// Takes a seeded sample of the `m` by `n` output of each of `entries`, or all of it.
    pub fn new(entries: Vec<usize>, m: usize, n: usize, seed: Option<u64>) -> Self {
        let width = tiles(n).min(SAMPLE_TILES / tiles(m).min(SAMPLE_TILE_ROWS));
        let choose =
            |name, count, size| seed.map(|seed| Stream::new(seed, name).choose(count, tiles(size)));
        let elements = |chosen: &Option<Vec<usize>>, size: usize| {
            let of_tile = |tile: &usize| tile * TILE..size.min((tile + 1) * TILE);
            match chosen {
                Some(tiles) => tiles.iter().flat_map(of_tile).collect(),
                None => (0..size).collect(),
            }
        };
        let rows = elements(&choose("sampled rows", SAMPLE_TILES / width, m), m);
        let tile_columns = choose("sampled columns", width, n);
        Self { entries, rows, columns: elements(&tile_columns, n), tile_columns, m }
    }

    /// Counts the entries, rows and columns.
    pub fn sizes(&self) -> [usize; 3] {
        [self.entries.len(), self.rows.len(), self.columns.len()]
    }

    pub fn tiles(&self) -> usize {
        self.entries.len() * tiles(self.rows.len()) * tiles(self.columns.len())
    }

    /// Returns a row's place in the whole output, where the entries stand one below the other.
    pub fn whole_row(&self, row: usize) -> usize {
        self.entries[row / self.rows.len()] * self.m + self.rows[row % self.rows.len()]
    }
}
