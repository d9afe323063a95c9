//! How much of an output is scored.

use crate::hardware::{TILE, tiles};
use crate::tensor::random::Stream;

/// Enough for an error estimate good to about 0.3%.
const SAMPLE_TILES: usize = 64;
const SAMPLE_TILE_ROWS: usize = 4;

/// The output tiles where some tile rows meet some tile columns. Their product needs only those
/// rows of the activations and those columns of the weights, and has the same bits as in the whole.
#[derive(Debug, Clone)]
pub struct TileSample {
    pub tile_columns: Vec<usize>,
    /// The elements' places in the whole output.
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
}

impl TileSample {
    /// A seeded sample of an `m` by `n` output, or all of it.
    pub fn new(m: usize, n: usize, seed: Option<u64>) -> Self {
        let (tile_rows, tile_columns) = match seed {
            Some(seed) => {
                let width = tiles(n).min(SAMPLE_TILES / tiles(m).min(SAMPLE_TILE_ROWS));
                let rows = Stream::new(seed, "sampled rows").choose(SAMPLE_TILES / width, tiles(m));
                (rows, Stream::new(seed, "sampled columns").choose(width, tiles(n)))
            }
            None => ((0..tiles(m)).collect(), (0..tiles(n)).collect()),
        };
        let elements = |tiles: &[usize], size: usize| -> Vec<usize> {
            tiles.iter().flat_map(|tile| tile * TILE..size.min((tile + 1) * TILE)).collect()
        };
        Self { rows: elements(&tile_rows, m), columns: elements(&tile_columns, n), tile_columns }
    }

    pub fn tiles(&self) -> usize {
        tiles(self.rows.len()) * self.tile_columns.len()
    }
}
