//! What the host computes before the first layer.

use anyhow::{Result, bail};
use ndarray::{Array2, Array3, Axis, s};

use super::input::Input;
use super::resample::{Filter, resized};
use super::{InputKind, Model, Patches};
use crate::host_memory;
use crate::ops::product;
use crate::tensor::Tensor;
use crate::tensor::product::view;

impl Model {
    /// Returns the first layer's input, as `[sequences, tokens, width]`.
    pub fn embed(&self, input: &Input) -> Result<Array3<f64>> {
        match (self.transformer.embedding, input) {
            (InputKind::Tokens { vocabulary }, Input::Ids { ids, .. }) => {
                self.look_up(ids, vocabulary)
            }
            (InputKind::Patches(patches), Input::Pixels(pixels)) => {
                self.embed_patches(pixels, patches)
            }
            _ => bail!("the input is of another kind than the model takes"),
        }
    }

    fn look_up(&self, ids: &Array2<usize>, vocabulary: usize) -> Result<Array3<f64>> {
        let (name, width) =
            (self.transformer.names.embedding() + ".weight", self.transformer.width);
        // The caller keeps an f32 copy.
        let bytes = ids.len().saturating_mul(width * (size_of::<f64>() + size_of::<f32>()));
        host_memory::ensure_room(bytes, format_args!("embedding {} tokens", ids.len()))?;
        let mut values = Vec::with_capacity(ids.len() * width);
        for &id in ids {
            let row = self.rows(&name, &[vocabulary, width], id..id + 1)?;
            values.extend(row.data().iter().map(|&value| f64::from(value)));
        }
        Ok(Array3::from_shape_vec((ids.nrows(), ids.ncols(), width), values)?)
    }

    fn embed_patches(&self, pixels: &Tensor, patches: Patches) -> Result<Array3<f64>> {
        let (names, width) = (&self.transformer.names, self.transformer.width);
        let Patches { patch: [high, wide], channels, .. } = patches;
        let (images, [down, across]) =
            (pixels.shape()[0], patches.grid([pixels.rows(), pixels.cols()]));
        let (inputs, first) = (channels * high * wide, usize::from(patches.class_token));
        let tokens = first + down * across;

        let (weight_shape, order) = match patches.position_grid {
            Some(_) => (vec![width, inputs], [0, 2, 4, 3, 5, 1]),
            None => (vec![width, channels, high, wide], [0, 2, 4, 1, 3, 5]),
        };
        let layer = self.module(&names.embedding(), &weight_shape, true)?;
        let whole = pixels.sliced(2, 0, down * high)?.sliced(3, 0, across * wide)?;
        let rows = whole.reshape([images, channels, down, high, across, wide])?.permuted(&order)?;
        let projected =
            product(view(rows.data(), inputs).into(), view(layer.weight.data(), inputs).t().into());
        let projected = Array3::from_shape_vec((images, down * across, width), projected)?;

        let widened = |tensor: &Tensor| view(tensor.data(), width).mapv(f64::from);
        let mut hidden = Array3::zeros((images, tokens, width));
        hidden.slice_mut(s![.., first.., ..]).assign(&projected);
        if let Some(bias) = &layer.bias {
            hidden.slice_mut(s![.., first.., ..]).scaled_add(1.0, &widened(bias));
        }
        let positions = if patches.class_token {
            let token = self.tensor(&names.class_token(), &[1, 1, width])?;
            hidden.slice_mut(s![.., ..1, ..]).assign(&widened(&token));
            widened(&self.tensor(&names.positions(), &[1, tokens, width])?)
        } else if let Some(side) = patches.position_grid {
            let grid = widened(&self.tensor(&names.positions(), &[side * side, width])?);
            resized(grid.view(), side, [down, across].map(|size| Filter::Bilinear.taps(side, size)))
        } else {
            widened(&self.tensor(&names.positions(), &[tokens, width])?)
        };
        Ok(hidden + positions.insert_axis(Axis(0)))
    }
}
