//! `ttnn.pad`: a tensor within a larger one of one value.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Call, Exact, Held, Inputs, Matrix, Operation, Scalar, Signature, Takes, Work};
use crate::hardware::{Card, DType, Grid, Spec, TILE};
use crate::tensix::formats;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pad {
    /// For each dimension, how many values come before the tensor, and how many after.
    pub padding: Vec<[usize; 2]>,
    #[serde(default)]
    pub value: Scalar,
}

impl Pad {
    /// Where each row of the input starts among the values of the result.
    fn starts(&self, types: &Signature) -> impl Iterator<Item = usize> {
        let (from, to) = (&types.inputs[0], &types.outputs[0]);
        (0..from.stacked().0).map(move |row| {
            let (mut index, mut start, mut stride) = (row * from.cols(), 0, 1);
            for axis in (0..from.shape.len()).rev() {
                start += (index % from.shape[axis] + self.padding[axis][0]) * stride;
                (index, stride) = (index / from.shape[axis], stride * to.shape[axis]);
            }
            start
        })
    }

    fn around<T: Copy>(&self, types: &Signature, values: &[T], value: T) -> Vec<T> {
        let mut padded = vec![value; types.outputs[0].values()];
        for (start, row) in self.starts(types).zip(values.chunks(types.inputs[0].cols())) {
            padded[start..][..row.len()].copy_from_slice(row);
        }
        padded
    }
}

impl Operation for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn takes(&self) -> Takes {
        Takes { shards: false, rows: true, integers: true }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let own = &inputs[0].shape;
        ensure!(
            self.padding.len() == own.len(),
            "`padding` needs a pair for each dimension of {own:?}"
        );
        let grown = |(size, [before, after]): (&usize, &[usize; 2])| {
            size.saturating_add(*before).saturating_add(*after)
        };
        let shape = Vec::from_iter(own.iter().zip(&self.padding).map(grown));
        Spec::check_shape(&shape)?;
        let has_front = self.padding.iter().rev().take(2).any(|[before, _]| *before > 0);
        ensure!(inputs[0].row_major || !has_front, "padding in front of tiles is not modelled");
        Ok(vec![inputs[0].reshaped(shape)])
    }

    fn call(&self, _: &Signature, _: Grid) -> Call {
        Call::on("pad", 1).arg(self.padding.clone()).arg(self.value.0)
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        types.refuse_bfp4()?;
        types.streaming_buffers_end()
    }

    fn knows_l1(&self, _: &Signature) -> bool {
        false
    }

    /// Each writer first fills a tile with the value, byte by byte.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let bytes =
            if types.outputs[0].row_major { 0 } else { types.outputs[0].format.tile_bytes() };
        let serial_us = bytes as f64 * card.op_timing.fill_cycles / card.clock_mhz;
        Some(Work { serial_us, ..Work::copy(types, 1.0, grid) }.us(card))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let Spec { shape, format, .. } = &types.outputs[0];
        let rounded = formats::rounded(self.value.0 as f32, *format);
        let mut padded = Tensor::new(shape.clone(), self.around(types, inputs[0].data(), rounded))?;
        // Another kernel fills the input's own tiles, and it truncates the value.
        let ([_, rows, cols], all_rows) = (types.inputs[0].matrices(), padded.rows());
        if !types.inputs[0].row_major {
            let truncated = formats::truncated(self.value.0 as f32, *format);
            let all_cols = padded.cols();
            for first in self.starts(types).step_by(rows) {
                let matrix = padded.data_mut()[first..].chunks_mut(all_cols);
                for (row, values) in
                    matrix.take(all_rows.min(rows.next_multiple_of(TILE))).enumerate()
                {
                    let in_tiles = values.iter_mut().take(cols.next_multiple_of(TILE));
                    in_tiles
                        .skip(if row < rows { cols } else { 0 })
                        .for_each(|value| *value = truncated);
                }
            }
        }
        Ok(vec![if format.is_block() {
            formats::typecast(&padded.padded_with(rounded), DType::Bf16, *format)
        } else {
            padded
        }])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let values = Vec::from_iter(inputs[0].matrix().iter().copied());
        Ok(vec![Matrix::from_shape_vec(
            types.outputs[0].stacked(),
            self.around(types, &values, self.value.0),
        )?])
    }

    fn backward(&self, types: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        let (all, (rows, cols)) =
            (Vec::from_iter(at[0].iter().copied()), types.inputs[0].stacked());
        let own = self.starts(types).flat_map(|start| all[start..][..cols].to_vec());
        Ok(vec![Matrix::from_shape_vec((rows, cols), own.collect())?])
    }
}
