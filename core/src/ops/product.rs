//! The f64 matrix product that references are built on.
//!
//! Weights are f32 and meet few rows. A library's dgemm would need them widened first and would then
//! copy them again, which together take as long as the sums. Here they are widened as they are packed.

// Indexed loops stay fast in the tests' build, where iterators over a few values do not.
#![allow(clippy::needless_range_loop)]

use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use crate::tensix::matrix::{COLS, ROWS, prefetch, vectorised, wide_sums};

/// Each task makes this many output columns.
const STRIP: usize = 96;
/// So many products are summed at a time. A strip's share of them stays in the L2 cache.
const DEPTH: usize = 256;

/// An operand of a product. Not being generic, the product is always compiled with this crate.
#[derive(Clone, Copy)]
pub enum Factor<'a> {
    Narrow(ArrayView2<'a, f32>),
    Wide(ArrayView2<'a, f64>),
}

impl<'a> From<ArrayView2<'a, f32>> for Factor<'a> {
    fn from(matrix: ArrayView2<'a, f32>) -> Self {
        Self::Narrow(matrix)
    }
}

impl<'a> From<ArrayView2<'a, f64>> for Factor<'a> {
    fn from(matrix: ArrayView2<'a, f64>) -> Self {
        Self::Wide(matrix)
    }
}

/// `left` times `right` in f64, row-major. The result is the same at any thread count.
pub fn product(left: Factor, right: Factor) -> Vec<f64> {
    match (left, right) {
        (Factor::Narrow(left), _) => product(left.mapv(f64::from).view().into(), right),
        (Factor::Wide(left), Factor::Narrow(right)) => multiply(left, right),
        (Factor::Wide(left), Factor::Wide(right)) => multiply(left, right),
    }
}

fn multiply<R: Copy + Into<f64> + Sync>(left: ArrayView2<f64>, right: ArrayView2<R>) -> Vec<f64> {
    assert_eq!(left.ncols(), right.nrows(), "the factors do not fit");
    let mut result = ndarray::Array2::zeros((left.nrows(), right.ncols()));
    if let Some(rows) = right.as_slice().filter(|_| left.nrows() == 1 && !right.is_empty()) {
        return row_times(&Vec::from_iter(left.iter().copied()), rows, right.ncols());
    }
    let blocks = Vec::from_iter(left.axis_chunks_iter(Axis(1), DEPTH));
    let packed = |block: ArrayView2<f64>| {
        let mut panels = Vec::new();
        pack::<ROWS, _>(&mut panels, block.t());
        panels
    };
    let left: Vec<_> = blocks.into_par_iter().map(packed).collect();
    let strips = result.axis_chunks_iter_mut(Axis(1), STRIP);
    let strips = Vec::from_iter(strips.zip(right.axis_chunks_iter(Axis(1), STRIP)));
    strips.into_par_iter().for_each(|(mut target, strip)| {
        let mut right = Vec::new();
        for (left, block) in left.iter().zip(strip.axis_chunks_iter(Axis(0), DEPTH)) {
            pack(&mut right, block);
            add_block(&mut target, left, &right, block.nrows());
        }
    });
    result.into_raw_vec_and_offset().0
}

/// Lays a matrix out as panels of `WIDTH` columns, one after another. The last may end in stale values.
fn pack<const WIDTH: usize, T: Copy + Into<f64>>(
    panels: &mut Vec<[f64; WIDTH]>,
    matrix: ArrayView2<T>,
) {
    let (depth, cols) = matrix.dim();
    panels.resize(depth * cols.div_ceil(WIDTH), [0.0; WIDTH]);
    let rows = Vec::from_iter((0..depth).map_while(|k| matrix.index_axis(Axis(0), k).to_slice()));
    let whole = if rows.is_empty() { 0 } else { cols / WIDTH * WIDTH };
    vectorised(
        #[inline(always)]
        || {
            for (k, row) in rows.iter().enumerate() {
                // Rows lie too far apart for the CPU to guess.
                let next = rows.get(k + 8).unwrap_or(row);
                for (panel, piece) in row.as_chunks::<WIDTH>().0.iter().enumerate() {
                    prefetch(&next[panel * WIDTH]);
                    let line = &mut panels[panel * depth + k];
                    for col in 0..WIDTH {
                        line[col] = piece[col].into();
                    }
                }
            }
        },
    );
    for (col, column) in (whole..).zip(matrix.slice(s![.., whole..]).columns()) {
        let panel = panels[col / WIDTH * depth..].iter_mut();
        let place = |(line, &from): (&mut [f64; WIDTH], &T)| line[col % WIDTH] = from.into();
        match column.as_slice() {
            Some(values) => panel.zip(values).for_each(place),
            None => panel.zip(column).for_each(place),
        }
    }
}

fn add_block(
    target: &mut ArrayViewMut2<f64>,
    left: &[[f64; ROWS]],
    right: &[[f64; COLS]],
    depth: usize,
) {
    let mut rows = Vec::from_iter(target.rows_mut().into_iter().filter_map(|row| row.into_slice()));
    for (rows, left) in rows.chunks_mut(ROWS).zip(left.chunks(depth)) {
        for (panel, right) in right.chunks(depth).enumerate() {
            let sums = wide_sums(left, right);
            for (place, row) in rows.iter_mut().enumerate() {
                let totals = &mut row[panel * COLS..];
                for col in 0..COLS.min(totals.len()) {
                    totals[col] += sums[place][col];
                }
            }
        }
    }
}

/// A decoding step's one row meets each weight once, so packing them first would be most of the work.
fn row_times<R: Copy + Into<f64> + Sync>(row: &[f64], matrix: &[R], cols: usize) -> Vec<f64> {
    let mut sums = vec![0.0; cols];
    let width = cols.div_ceil(rayon::current_num_threads()).clamp(128, 2048);
    sums.par_chunks_mut(width).enumerate().for_each(|(strip, sums)| {
        vectorised(
            #[inline(always)]
            || {
                for (&factor, weights) in row.iter().zip(matrix.chunks(cols)) {
                    let pairs = sums.iter_mut().zip(&weights[strip * width..]);
                    pairs.for_each(|(sum, &weight)| *sum += factor * weight.into());
                }
            },
        );
    });
    sums
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, ShapeBuilder};

    use super::*;

    #[test]
    fn any_shape_and_layout_gives_the_plain_sums() {
        for (m, k, n) in [(1, 5, 200), (7, 300, 101), (13, 1, 1), (6, 513, 8), (2, 0, 3)] {
            let whole = |(row, col): (usize, usize)| ((row * 7 + col * 13) % 23) as f32 - 11.0;
            for [left_by_columns, right_by_columns] in [[false; 2], [true, false], [false, true]] {
                let left = Array2::from_shape_fn((m, k).set_f(left_by_columns), whole);
                let right = Array2::from_shape_fn((k, n).set_f(right_by_columns), whole);
                let expected = Vec::from_iter(left.dot(&right).iter().map(|&sum| f64::from(sum)));
                assert_eq!(product(left.view().into(), right.view().into()), expected);
            }
        }
    }
}
