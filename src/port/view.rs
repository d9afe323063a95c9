//! A buffer's values, as another tensor that shares the buffer sees them.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::call::DeviceTensor;
use super::contents::BufferContents;
use crate::hardware::matrices;
use crate::ops::Exact;
use crate::tensor::Tensor;
use crate::tensor::padded::{Below, Padded, junk};
use crate::tensor::tiling::Tiling;

/// The rows and columns of each matrix.
pub fn matrix(shape: &[usize]) -> [usize; 2] {
    let [_, rows, cols] = matrices(shape);
    [rows, cols]
}

/// Says whether the two have the same values in the same order.
pub fn is_same_order(stored: &DeviceTensor, wanted: &DeviceTensor) -> bool {
    let is_unpadded = |of: &DeviceTensor| of.values() == of.padded_shape.iter().product::<usize>();
    let (from, to) = (matrix(&stored.shape), matrix(&wanted.shape));
    let keeps_rows = stored.row_major || from[1] == to[1];
    stored.values() == wanted.values()
        && (from == to || keeps_rows && is_unpadded(stored) && is_unpadded(wanted))
}

/// The same values in the same order. They are copied only if something else holds them too.
pub fn reshaped(contents: BufferContents, shape: Vec<usize>) -> Result<BufferContents> {
    if contents.held.values.shape() == shape {
        return Ok(contents);
    }
    let cols = matrix(&shape)[1];
    let reshape =
        |tensor: Arc<Tensor>| Arc::unwrap_or_clone(tensor).reshape(shape.clone()).map(Arc::new);
    let padded = |Padded { values, below }| {
        let keeps_matrices = matrix(values.shape()) == matrix(&shape);
        let below = if keeps_matrices { below } else { Below::Unknown };
        anyhow::Ok(Padded { values: reshape(values)?, below })
    };
    let reference = match contents.reference {
        Some(Exact::Given(tensor)) => Some(Exact::Given(reshape(tensor)?)),
        Some(whole) if contents.held.values.cols() != cols => {
            Some(Exact::Computed(whole.rewrapped(cols).into()))
        }
        same => same,
    };
    let (held, probe) = (padded(contents.held)?, contents.probe.map(padded).transpose()?);
    Ok(BufferContents { held, probe, reference, ..contents })
}

fn tiling<'a>(tensor: &'a DeviceTensor, shape: &'a [usize]) -> Tiling<'a> {
    let tile = if tensor.row_major { [1, matrix(&tensor.padded_shape)[1]] } else { tensor.tile };
    Tiling { shape, padded_shape: &tensor.padded_shape, tile }
}

/// A view in another order, or one that turns values into padding or padding into values.
pub fn gathered(
    contents: &BufferContents,
    stored: &DeviceTensor,
    wanted: &DeviceTensor,
) -> Result<BufferContents> {
    let (own, cols) = (tiling(wanted, &wanted.shape), matrix(&wanted.shape)[1]);
    let places = own.places_in(&tiling(stored, &stored.shape));
    let in_padded =
        places.contains(&None).then(|| own.places_in(&tiling(stored, &stored.padded_shape)));
    let world = |padded: &Padded, with_junk: bool| {
        let values = match &in_padded {
            None => padded.values.gathered(&places, wanted.held_shape())?,
            Some(places) => {
                let grown = padded.grown(matrix(&stored.padded_shape), with_junk);
                let fits = grown.data().len() == stored.padded_shape.iter().product::<usize>();
                ensure!(fits && !places.contains(&None), "a view beyond a tensor is not modelled");
                grown.gathered(places, wanted.held_shape())?
            }
        };
        let is_known = cols == matrix(&wanted.padded_shape)[1]
            || cols == padded.values.cols() && padded.values.has_zero_padding();
        let beside = if with_junk && !is_known { junk(0) } else { 0.0 };
        Ok(Padded { values: values.padded_with(beside).into(), below: Below::Unknown })
    };
    let reference = contents.reference.as_ref().map(|whole| whole.gathered(&places, cols));
    let viewed = BufferContents {
        held: world(&contents.held, false)?,
        probe: None,
        reference: reference.map(|matrix| Exact::Computed(matrix.into())),
        ..*contents
    };
    Ok(viewed.probed(world(contents.in_probe(), true)?))
}
