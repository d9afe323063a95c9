//! Operations that only move values about. Moving the values' positions instead shows where each
//! one goes, so the reference and the backward pass need no code of their own.

use anyhow::Result;

use super::{Exact, Held, Inputs, Matrix, Operation, Signature};
use crate::hardware::{Card, Grid, Spec};
use crate::tensor::Tensor;

pub(crate) trait Movement {
    const NAME: &str;

    /// The shapes of the results, which take the first input's format and place.
    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>>;

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>>;

    /// As [`Operation::check`].
    fn check(&self, types: &Signature) -> Result<u64, String> {
        types.streaming_buffers_end()
    }
}

/// For each output value, its position among the values of all inputs, kept in the bits of an f32.
fn origins(movement: &impl Movement, types: &Signature) -> Result<Vec<Tensor>> {
    let mut positions = 0u32..;
    let number = |spec: &Spec| {
        let own = positions.by_ref().take(spec.shape.iter().product());
        Tensor::new(spec.shape.clone(), own.map(f32::from_bits).collect())
    };
    let numbered = types.inputs.present().map(number).collect::<Result<Vec<_>>>()?;
    movement.rearrange(&Vec::from_iter(&numbered))
}

impl<M: Movement> Operation for M {
    fn name(&self) -> &'static str {
        M::NAME
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(self.shapes(inputs)?.into_iter().map(|shape| inputs[0].reshaped(shape)).collect())
    }

    fn check(&self, types: &Signature, _grid: Grid) -> Result<u64, String> {
        Movement::check(self, types)
    }

    /// A slice reads only the tiles that it keeps.
    fn predict_us(&self, types: &Signature, _grid: Grid, card: &Card) -> Option<f64> {
        let values = |spec: &Spec| spec.shape.iter().product::<usize>() as f64;
        let kept = types.outputs.iter().map(values).sum::<f64>()
            / types.inputs.present().map(values).sum::<f64>();
        Some(types.streaming_us(kept * types.inputs.present().map(Spec::bytes).sum::<f64>(), card))
    }

    fn emulate(
        &self,
        _types: &Signature,
        inputs: &Inputs<Held>,
        _grid: Grid,
    ) -> Result<Vec<Tensor>> {
        self.rearrange(&inputs.present().map(|held| &**held).collect::<Vec<_>>())
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let mut values = Vec::new();
        inputs.present().for_each(|input| values.extend(&input.matrix()));
        let gather = |origins: Tensor| {
            let moved = origins.data().iter().map(|origin| values[origin.to_bits() as usize]);
            let size = (origins.batch() * origins.rows(), origins.cols());
            Ok(Matrix::from_shape_vec(size, moved.collect())?)
        };
        origins(self, types)?.into_iter().map(gather).collect()
    }

    fn backward(
        &self,
        types: &Signature,
        _inputs: &Inputs<Exact>,
        at_outputs: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let sizes = || types.inputs.present().map(Spec::stacked);
        let mut gradients = vec![0.0; sizes().map(|(rows, cols)| rows * cols).sum()];
        for (origins, at_output) in origins(self, types)?.iter().zip(at_outputs) {
            for (origin, gradient) in origins.data().iter().zip(at_output) {
                gradients[origin.to_bits() as usize] += gradient;
            }
        }
        let mut rest = gradients.into_iter();
        let next = |size: (usize, usize)| {
            Ok(Matrix::from_shape_vec(size, rest.by_ref().take(size.0 * size.1).collect())?)
        };
        sizes().map(next).collect()
    }
}
