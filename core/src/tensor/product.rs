//! Values as the matrices that products take.

use ndarray::ArrayView2;

/// A row-major slice as a matrix with `cols` columns. Take `.t()` for an [out, in] weight.
pub fn view<T>(data: &[T], cols: usize) -> ArrayView2<'_, T> {
    let rows = data.len().checked_div(cols).unwrap_or(0);
    ArrayView2::from_shape((rows, cols), &data[..rows * cols])
        .expect("the slice was cut to this shape")
}
