//! Two tensors that share a buffer, and where the values of one lie in the other.

use super::Tensor;

impl Tensor {
    /// The values at these places, with zeros for those that have none.
    pub fn gathered(&self, places: &[Option<usize>], shape: Vec<usize>) -> anyhow::Result<Self> {
        Self::new(shape, places.iter().map(|at| at.map_or(0.0, |at| self.data()[at])).collect())
    }
}

/// How a tensor lies in its buffer. A row-major tensor has tiles of one padded row.
pub struct Tiling<'a> {
    pub shape: &'a [usize],
    pub padded_shape: &'a [usize],
    pub tile: [usize; 2],
}

impl Tiling<'_> {
    /// For each value of `self`, its place in `stored`, or `None` if it lies in that one's padding.
    pub fn places_in(&self, stored: &Self) -> Vec<Option<usize>> {
        let mut in_buffer = vec![None; stored.padded_shape.iter().product()];
        for (place, offset) in stored.offsets().enumerate() {
            in_buffer.get_mut(offset).into_iter().for_each(|slot| *slot = Some(place));
        }
        self.offsets().map(|offset| in_buffer.get(offset).copied().flatten()).collect()
    }

    /// Where each value lies in the buffer.
    fn offsets(&self) -> impl Iterator<Item = usize> {
        let last = |shape: &[usize]| shape.last().copied().unwrap_or(1);
        let ([height, width], cols) = (self.tile, last(self.shape));
        let band = last(self.padded_shape).next_multiple_of(width) * height;
        (0..self.shape.iter().rev().skip(1).product()).flat_map(move |mut index: usize| {
            let (mut row, mut stride) = (0, 1);
            for (size, padded) in
                self.shape.iter().rev().zip(self.padded_shape.iter().rev()).skip(1)
            {
                row += index % size * stride;
                (index, stride) = (index / size, stride * padded);
            }
            let start = row / height * band + row % height * width;
            (0..cols).map(move |col| start + col / width * width * height + col % width)
        })
    }
}
