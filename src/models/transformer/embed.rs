//! What the host computes before the first layer.

use anyhow::{Result, bail};
use ndarray::{Array2, Array3, s};

use super::input::Input;
use super::resample::{Filter, resized};
use super::{InputKind, Model, Patches, Transformer};
use crate::graph::StoredTensor;
use crate::host_memory;
use crate::models::weights::read_stored;
use crate::ops::product;
use crate::tensor::Tensor;
use crate::tensor::product::view;

impl Model {
    /// Returns the first layer's input, as `[sequences, tokens, width]`.
    pub fn embed(&self, input: &Input) -> Result<Tensor> {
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

    fn look_up(&self, ids: &Array2<usize>, vocabulary: usize) -> Result<Tensor> {
        let Transformer { names, width, .. } = &self.transformer;
        let bytes = ids.len().saturating_mul(width * size_of::<f32>());
        host_memory::ensure_room(bytes, format_args!("embedding {} tokens", ids.len()))?;
        let table = StoredTensor::new(names.embedding() + ".weight", &[vocabulary, *width]);
        let mut values = Vec::with_capacity(ids.len() * width);
        for &id in ids {
            let row = read_stored(&self.checkpoint, &table.clone().with_rows(id..id + 1))?;
            values.extend(row.data());
        }
        Tensor::new([ids.nrows(), ids.ncols(), *width], values)
    }

    fn embed_patches(&self, pixels: &Tensor, patches: Patches) -> Result<Tensor> {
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
        let read =
            |name, shape: &[usize]| read_stored(&self.checkpoint, &StoredTensor::new(name, shape));
        let weight = read(names.embedding() + ".weight", &weight_shape)?;
        let whole = pixels.sliced(2, 0, down * high)?.sliced(3, 0, across * wide)?;
        let rows = whole.reshape([images, channels, down, high, across, wide])?.permuted(&order)?;
        let projected =
            product(view(rows.data(), inputs).into(), view(weight.data(), inputs).t().into());
        let projected = Array3::from_shape_vec((images, down * across, width), projected)?;

        let read_rows = |name, shape: &[usize]| {
            read(name, shape).map(|tensor| view(tensor.data(), width).mapv(f64::from))
        };
        let bias = read_rows(names.embedding() + ".bias", &[width])?;
        let mut hidden = Array3::zeros((images, tokens, width));
        hidden.slice_mut(s![.., first.., ..]).assign(&(projected + bias));
        let positions = if patches.class_token {
            hidden
                .slice_mut(s![.., ..1, ..])
                .assign(&read_rows(names.class_token(), &[1, 1, width])?);
            read_rows(names.positions(), &[1, tokens, width])?
        } else if let Some(side) = patches.position_grid {
            let grid = read_rows(names.positions(), &[side * side, width])?;
            resized(grid.view(), side, [down, across].map(|size| Filter::Bilinear.taps(side, size)))
        } else {
            read_rows(names.positions(), &[tokens, width])?
        };
        hidden += &positions;
        Tensor::new(hidden.shape(), hidden.iter().map(|&value| value as f32).collect())
    }
}
