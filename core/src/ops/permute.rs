//! `ttnn.permute`: dimension `i` of the result is `order[i]` of the input.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::movement::{Movement, Moves};
use super::{Call, Inputs, Signature, Work};
use crate::hardware::{Card, Grid, Spec, l1};
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permute {
    pub order: Vec<usize>,
}

impl Movement for Permute {
    const NAME: &str = "permute";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let (shape, order) = (&inputs[0].shape, &self.order);
        ensure!(
            order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of the dimensions of {shape:?}"
        );
        Ok(vec![order.iter().map(|&axis| shape[axis]).collect()])
    }

    fn call(&self, _: &Signature) -> Call {
        Call::on("permute", 1).arg(self.order.clone())
    }

    fn method(&self, types: &Signature) -> Moves {
        if self.order.is_sorted() {
            return Moves::View;
        }
        // Tiles stay whole, or are only transposed, if the last two dimensions stay last.
        let leading = types.inputs[0].shape.len().saturating_sub(2);
        let keeps_tiles = self.order[leading..].iter().all(|&axis| axis >= leading);
        if keeps_tiles { Moves::Tiles } else { Moves::Rows }
    }

    fn moving_us(&self, types: &Signature, grid: Grid, card: &Card) -> f64 {
        let (x, last) = (&types.inputs[0], self.order.len() - 1);
        let method = self.method(types);
        // The columns stay, or are the rows of tiles that were transposed first.
        let pieced = match last - self.order[last] {
            0 => Some(x),
            1 => Some(&types.outputs[0]),
            _ => None,
        };
        let moved = (0..=last).filter(|&axis| self.order[axis] != axis);
        let swaps_heads = moved.map(|axis| last - axis).eq([2, 1]);
        match method {
            _ if x.row_major && self.keeps_blocks(types) => method.work(types, grid, card),
            Moves::Tiles if !x.row_major => Work::copy(types, 1.0, grid),
            _ => Work::scatter(types, pieced, swaps_heads, grid),
        }
        .us(card)
    }

    /// A tile that is transposed goes through a second buffer.
    fn check(&self, types: &Signature) -> Result<u64, String> {
        let tiles = if self.keeps_blocks(types) { 2 } else { 4 };
        l1::buffers_end(tiles * types.inputs[0].format.tile_bytes())
    }

    fn keeps_blocks(&self, _: &Signature) -> bool {
        self.order.last() == Some(&(self.order.len() - 1))
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].permuted(&self.order)?])
    }
}
