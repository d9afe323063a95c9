//! The f64 matrix product that references are built on.

use ndarray::{ArrayView2, Axis};
use rayon::prelude::*;

/// Each task makes this many output columns, and widens only those of the right operand to f64.
const STRIP: usize = 128;

/// A row-major slice as a matrix with `cols` columns. Take `.t()` for an [out, in] weight.
pub fn view<T>(data: &[T], cols: usize) -> ArrayView2<'_, T> {
    let rows = data.len().checked_div(cols).unwrap_or(0);
    ArrayView2::from_shape((rows, cols), &data[..rows * cols])
        .expect("the slice was cut to this shape")
}

/// `left` times `right` in f64, row-major. The result is the same at any thread count.
pub fn product<L, R>(left: ArrayView2<L>, right: ArrayView2<R>) -> Vec<f64>
where
    L: Copy + Into<f64>,
    R: Copy + Into<f64> + Sync,
{
    let left = left.mapv(Into::into);
    if let Some(rows) = right.as_slice().filter(|_| left.nrows() == 1 && !right.is_empty()) {
        return row_times(&Vec::from_iter(left), rows, right.ncols());
    }
    let mut result = ndarray::Array2::<f64>::zeros((left.nrows(), right.ncols()));
    let strips: Vec<_> = result
        .axis_chunks_iter_mut(Axis(1), STRIP)
        .zip(right.axis_chunks_iter(Axis(1), STRIP))
        .collect();
    strips.into_par_iter().for_each(|(mut target, strip)| {
        ndarray::linalg::general_mat_mul(1.0, &left, &strip.mapv(Into::into), 0.0, &mut target);
    });
    result.into_raw_vec_and_offset().0
}

/// A decoding step's one row meets each weight once, so widening them first would be most of the work.
fn row_times<R: Copy + Into<f64> + Sync>(row: &[f64], matrix: &[R], cols: usize) -> Vec<f64> {
    let mut sums = vec![0.0; cols];
    let width = cols.div_ceil(rayon::current_num_threads()).clamp(STRIP, 16 * STRIP);
    sums.par_chunks_mut(width).enumerate().for_each(|(strip, sums)| {
        for (&factor, weights) in row.iter().zip(matrix.chunks(cols)) {
            let pairs = sums.iter_mut().zip(&weights[strip * width..]);
            pairs.for_each(|(sum, &weight)| *sum += factor * weight.into());
        }
    });
    sums
}
