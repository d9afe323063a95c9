//! `ttnn.experimental.rotary_embedding`: each head's two halves, turned by the angles of its position.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cost::{Work, product_cycles};
use super::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature};
use crate::hardware::{Card, ComputeConfig, DType, Fidelity, Grid, Spec, TILE, l1, tiles};
use crate::tensix::ops::{rotary, rotary_refusal};
use crate::tensor::Tensor;

/// The base of the made-up tables' angles, as in Llama 2.
const THETA: f32 = 1e4;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rotary {
    #[serde(flatten)]
    pub compute: ComputeConfig,
}

/// Calls `visit` with the place of each input value, and the two places in the result that it reaches,
/// each with its factor.
fn for_each_value(
    types: &Signature,
    inputs: &Inputs<Exact>,
    mut visit: impl FnMut([usize; 2], [([usize; 2], f64); 2]),
) {
    let [heads, seq, width] = types.inputs[0].matrices();
    let (cos, sin) = (inputs[1].matrix(), inputs[2].matrix());
    for (head, position, col) in ndarray::indices((heads, seq, width)) {
        let (row, partner) =
            (head * seq.next_multiple_of(TILE) + position, (col + width / 2) % width);
        let sign = if partner < col { -1.0 } else { 1.0 };
        let reaches =
            [([row, col], cos[[position, col]]), ([row, partner], sign * sin[[position, partner]])];
        visit([head * seq + position, col], reaches);
    }
}

impl Operation for Rotary {
    fn name(&self) -> &'static str {
        "rotary_embedding"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["x", "cos", "sin"], optional: &[] }
    }

    fn defaults(_: &Spec) -> Value {
        json!({"fidelity": "HiFi4", "fp32_acc": false})
    }

    fn typical_inputs(&self, x: &Spec) -> Vec<Spec> {
        let [_, seq, width] = x.matrices();
        let table = Spec::new([1, 1, seq, width], DType::Bf16);
        vec![x.clone(), table.clone(), table]
    }

    fn typical_values(&self, role: usize, noise: Tensor) -> Tensor {
        let Some(function) = [None, Some(f32::cos as fn(f32) -> f32), Some(f32::sin)][role] else {
            return noise;
        };
        let half = noise.cols() / 2;
        Tensor::from_rows(noise.shape(), |position, row| {
            for (col, value) in row.iter_mut().enumerate() {
                *value = function(position as f32 / THETA.powf((col % half) as f32 / half as f32));
            }
        })
    }

    /// The result's sequence is padded to whole tiles.
    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        if let Some(reason) = rotary_refusal(&inputs[0].shape, &inputs[1].shape, &inputs[2].shape) {
            bail!(reason);
        }
        let mut result = inputs[0].clone();
        result.shape[2] = result.shape[2].next_multiple_of(TILE);
        result.dtype().map(|_| vec![result])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = Call::on("experimental.rotary_embedding", 3);
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    /// A core holds two tile rows of each tensor, and three tiles on their way to the sum. It turns the
    /// halves of a wide head in a buffer, and those of a single tile by a product with a matrix.
    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        let [x, cos, sin] = [0, 1, 2].map(|role| types.inputs[role].format.tile_bytes());
        let bf16 = DType::Bf16.tile_bytes();
        l1::buffers_end(match tiles(types.inputs[0].cols()) {
            1 => {
                7 * x
                    + 2 * (cos + sin)
                    + if types.inputs[0].format == DType::Bfp8 { x } else { bf16 }
            }
            width => (6 * width + 1) * x + (2 * width + 1) * (cos + sin) + bf16,
        })
    }

    /// Each job is a row of tiles. Each tile takes itself, its partner and both tables, for two
    /// products, a sum, and in one half a negation.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let width = tiles(types.inputs[0].cols());
        let partner = (width > 1).then_some(&types.inputs[0]);
        let sources = types.inputs.present().chain(partner);
        // ttnn leaves the compute config off the busiest cores, unless a head is one tile.
        let compute =
            if width > 1 { ComputeConfig::new(Fidelity::HiFi4, false) } else { self.compute };
        let tile_cycles = 3.5 * card.op_timing.tile_cycles + 2.5 * product_cycles(compute);
        Some(Work::by_tile(types, sources, width as f64, tile_cycles, grid).us(card))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        types.unverified_parameters()
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>> {
        Ok(vec![rotary(
            &inputs[0],
            [&inputs[1], &inputs[2]],
            types.inputs[0].dtype()?,
            self.compute,
            grid,
        )?])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let (x, mut result) = (inputs[0].matrix(), Matrix::zeros(types.outputs[0].stacked()));
        for_each_value(types, inputs, |from, reaches| {
            reaches.into_iter().for_each(|(to, factor)| result[to] += factor * x[from]);
        });
        Ok(vec![result])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let mut gradient = Matrix::zeros(types.inputs[0].stacked());
        for_each_value(types, inputs, |from, reaches| {
            gradient[from] = reaches.into_iter().map(|(to, factor)| factor * at[0][to]).sum();
        });
        Ok(vec![gradient])
    }
}
