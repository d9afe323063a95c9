//! The baseline: attention on the host, a band of queries at a time.

use ndarray::{Array1, Array2, ArrayView2, Axis};
use rayon::prelude::*;

use crate::tensor::Tensor;
use crate::tensor::product::view;

const QUERY_BAND: usize = 32;
const KEY_BLOCK: usize = 128;

/// Takes head-major tensors, and returns `[seq, heads x head_dim]`.
pub fn flash([q, k, v]: [&Tensor; 3], scale: f32, causal: bool) -> Tensor {
    let (heads, head_dim) = (q.batch(), q.cols());
    let (width, group) = (heads * head_dim, heads / k.batch());
    let mut result = Tensor::zeros([q.rows(), width]);
    result.data_mut().par_chunks_mut(QUERY_BAND * width).enumerate().for_each(|(band, rows)| {
        for head in 0..heads {
            let q = &q.matrix(head)[band * QUERY_BAND * head_dim..][..rows.len() / heads];
            let operands = [q, k.matrix(head / group), v.matrix(head / group)];
            let first_query = causal.then_some(band * QUERY_BAND);
            let output = attend(operands.map(|data| view(data, head_dim)), scale, first_query);
            for (row, values) in rows.chunks_mut(width).zip(output.chunks(head_dim)) {
                row[head * head_dim..][..head_dim].copy_from_slice(values);
            }
        }
    });
    result
}

/// The online softmax in f32, one block of keys at a time. Causal attention has a `first_query`.
fn attend([q, k, v]: [ArrayView2<f32>; 3], scale: f32, first_query: Option<usize>) -> Vec<f32> {
    let mut largest = vec![f32::NEG_INFINITY; q.nrows()];
    let mut sums = Array1::<f32>::zeros(q.nrows());
    let mut output = Array2::<f32>::zeros(q.dim());
    let blocks = k.axis_chunks_iter(Axis(0), KEY_BLOCK).zip(v.axis_chunks_iter(Axis(0), KEY_BLOCK));
    for (first_key, (keys, values)) in (0..).step_by(KEY_BLOCK).zip(blocks) {
        let mut weights = q.dot(&keys.t());
        for (index, mut row) in weights.outer_iter_mut().enumerate() {
            if let Some(first_query) = first_query {
                let seen = (first_query + index + 1).saturating_sub(first_key);
                row.iter_mut().skip(seen).for_each(|score| *score = f32::NEG_INFINITY);
            }
            let top = row.iter().copied().fold(largest[index], f32::max);
            let shrink = ((largest[index] - top) * scale).exp();
            row.mapv_inplace(|score| ((score - top) * scale).exp());
            sums[index] = sums[index] * shrink + row.sum();
            output.row_mut(index).mapv_inplace(|value| value * shrink);
            largest[index] = top;
        }
        output += &weights.dot(&values);
    }
    (output / sums.insert_axis(Axis(1))).into_iter().collect()
}
