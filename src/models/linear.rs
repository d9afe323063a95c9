//! Linear layers as checkpoints hold them, and as the device takes them.

use rayon::prelude::*;

use crate::hardware::TILE;
use crate::tensor::{Tensor, round_to_bf16};

/// The weight is `[out, in]`.
pub struct Linear {
    pub weight: Tensor,
    pub bias: Vec<f32>,
}

impl Linear {
    /// The layer for inputs whose heads of `size` are each padded to whole tiles.
    pub(crate) fn taking_padded_heads(self, size: usize) -> Self {
        let (weight, padded) = (&self.weight, size.next_multiple_of(TILE));
        let weight =
            Tensor::from_rows([weight.rows(), weight.cols() / size * padded], |index, row| {
                for (target, head) in row.chunks_mut(padded).zip(weight.row(index).chunks(size)) {
                    target[..size].copy_from_slice(head);
                }
            });
        Self { weight, ..self }
    }

    /// The `[in, out]` weight and the bias of one matmul that computes `layers` side by side. With a
    /// `head_size`, each head of the output is padded with zeros to whole tiles.
    pub(crate) fn side_by_side(
        layers: &[Self],
        head_size: Option<usize>,
        to_bf16: bool,
    ) -> [Tensor; 2] {
        let mut outputs: Vec<Option<(&Self, usize)>> = Vec::new();
        for layer in layers {
            for output in 0..layer.weight.rows() {
                outputs.push(Some((layer, output)));
                if head_size.is_some_and(|size| (output + 1) % size == 0) {
                    outputs.resize(outputs.len().next_multiple_of(TILE), None);
                }
            }
        }
        let rows = outputs.iter().map(|output| output.map(|(layer, row)| layer.weight.row(row)));
        let rows: Vec<_> = rows.collect();
        let weight =
            if to_bf16 { as_columns(&rows, round_to_bf16) } else { as_columns(&rows, |x| x) };
        let bias = Tensor::from_rows([1, 1, 1, outputs.len()], |_, values| {
            for (value, output) in values.iter_mut().zip(&outputs) {
                *value =
                    output.and_then(|(layer, row)| layer.bias.get(row).copied()).unwrap_or(0.0);
            }
        });
        [weight, bias]
    }
}

/// This touches every weight of a model, so it transposes, pads and converts in one pass.
fn as_columns(sources: &[Option<&[f32]>], convert: impl Fn(f32) -> f32 + Sync) -> Tensor {
    // A square is one cache line each way.
    const SIDE: usize = 16;
    let (depth, width) =
        (sources.iter().flatten().next().map_or(0, |row| row.len()), sources.len());
    let mut result = Tensor::zeros([1, 1, depth, width]);
    result.data_mut().par_chunks_mut(SIDE * width).enumerate().for_each(|(band, rows)| {
        let height = rows.len() / width;
        for (first, sources) in (0..).step_by(SIDE).zip(sources.chunks(SIDE)) {
            let mut square = [[0.0; SIDE]; SIDE];
            for (line, source) in square.iter_mut().zip(sources) {
                let values = source.map_or(&[][..], |source| &source[band * SIDE..][..height]);
                line.iter_mut().zip(values).for_each(|(to, &from)| *to = convert(from));
            }
            for (offset, row) in rows.chunks_mut(width).enumerate() {
                for (to, line) in row[first..].iter_mut().zip(&square) {
                    *to = line[offset];
                }
            }
        }
    });
    result
}
