//! Shapes that meet as they do in torch: from the last dimension, with a size of one repeated.

use anyhow::{Result, ensure};

/// The shape in which two shapes meet.
pub fn broadcast_shape(left: &[usize], right: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if left.len() < right.len() { (right, left) } else { (left, right) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(
            *size == other || *size == 1 || other == 1,
            "the shapes {left:?} and {right:?} differ"
        );
        *size = if other == 1 { *size } else { other };
    }
    Ok(shape)
}

/// The row of a tensor of shape `own` that meets row `index` of the shape `whole`.
pub fn broadcast_row(own: &[usize], whole: &[usize], mut index: usize) -> usize {
    let (mut row, mut stride) = (0, 1);
    for (&size, &whole) in own.iter().rev().zip(whole.iter().rev()).skip(1) {
        row += index % whole % size * stride;
        stride *= size;
        index /= whole;
    }
    row
}
