//! Two tensors that share a buffer, and where the values of one lie in the other.

use super::call::DeviceTensor;

/// Says whether the two have the same values in the same order.
pub fn is_same_order(stored: &DeviceTensor, wanted: &DeviceTensor) -> bool {
    let last = |shape: &[usize], count: usize| shape[shape.len().saturating_sub(count)..].to_vec();
    let is_unpadded = |of: &DeviceTensor| of.values() == of.padded_shape.iter().product::<usize>();
    let has_same = |count| last(&stored.shape, count) == last(&wanted.shape, count);
    let keeps_rows = stored.row_major || has_same(1);
    stored.values() == wanted.values()
        && (has_same(2) || keeps_rows && is_unpadded(stored) && is_unpadded(wanted))
}

/// For each value of `wanted`, its place in `stored`, or `None` if it lies in that one's padding.
pub fn places(stored: &DeviceTensor, wanted: &DeviceTensor) -> Vec<Option<usize>> {
    let mut in_buffer = vec![None; stored.padded_shape.iter().product()];
    for (place, offset) in offsets(stored).enumerate() {
        in_buffer.get_mut(offset).into_iter().for_each(|slot| *slot = Some(place));
    }
    offsets(wanted).map(|offset| in_buffer.get(offset).copied().flatten()).collect()
}

/// Where each value lies in the buffer.
fn offsets(tensor: &DeviceTensor) -> impl Iterator<Item = usize> {
    let width = tensor.padded_shape.last().copied().unwrap_or(1);
    let [tile_height, tile_width] = if tensor.row_major { [1, width] } else { tensor.tile };
    (0..tensor.values()).map(move |mut index| {
        let (mut padded, mut stride) = (0, 1);
        for (size, padded_size) in tensor.shape.iter().rev().zip(tensor.padded_shape.iter().rev()) {
            padded += index % size * stride;
            (index, stride) = (index / size, stride * padded_size);
        }
        let (row, col) = (padded / width, padded % width);
        let tile = row / tile_height * width.div_ceil(tile_width) + col / tile_width;
        (tile * tile_height + row % tile_height) * tile_width + col % tile_width
    })
}
