//! Made-up tables of cosines and sines, for typical calls.

use crate::tensor::Tensor;

/// The base of the angles, as in Llama 2.
const THETA: f32 = 1e4;

/// The table at `role`, which is 1 for cosines and 2 for sines. Any other input stays `noise`. `pair`
/// says which pair of values a column belongs to.
pub fn typical_table(role: usize, noise: Tensor, pair: impl Fn(usize) -> usize + Sync) -> Tensor {
    let function = match role {
        1 => f32::cos,
        2 => f32::sin,
        _ => return noise,
    };
    let pairs = noise.cols() / 2;
    Tensor::from_rows(noise.shape(), |position, row| {
        for (col, value) in row.iter_mut().enumerate() {
            *value = function(position as f32 / THETA.powf(pair(col) as f32 / pairs as f32));
        }
    })
}
