//! The baseline: attention on the host, a band of queries at a time.

use ndarray::{Array1, Array2, ArrayView2, Axis};
use rayon::prelude::*;

use super::inputs::Inputs;
use crate::tensor::product::view;

const QUERY_BAND: usize = 32;
const KEY_BLOCK: usize = 128;

/// The online softmax in f32, one block of keys at a time. It returns `[seq, heads x head_dim]`.
pub fn flash(inputs: &Inputs, causal: bool) -> Vec<f32> {
    let scale = inputs.shape.scale() as f32;
    by_bands(inputs, |first_query, [q, k, v]| {
        let mut largest = vec![f32::NEG_INFINITY; q.nrows()];
        let mut sums = Array1::<f32>::zeros(q.nrows());
        let mut output = Array2::<f32>::zeros(q.dim());
        let blocks = k.axis_chunks_iter(Axis(0), KEY_BLOCK);
        let blocks =
            (0..).step_by(KEY_BLOCK).zip(blocks.zip(v.axis_chunks_iter(Axis(0), KEY_BLOCK)));
        for (first_key, (keys, values)) in blocks {
            let mut weights = q.dot(&keys.t());
            for (index, mut row) in weights.outer_iter_mut().enumerate() {
                if causal {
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
    })
}

/// Calls `attend` with the place of a band of one head's queries, that band, and all its keys and values.
fn by_bands(
    inputs: &Inputs,
    attend: impl Fn(usize, [ArrayView2<f32>; 3]) -> Vec<f32> + Sync,
) -> Vec<f32> {
    let (heads, head_dim) = (inputs.shape.heads, inputs.shape.head_dim);
    let (width, group) = (heads * head_dim, heads / inputs.k.batch());
    let mut result = vec![0.0; inputs.shape.seq * width];
    result.par_chunks_mut(QUERY_BAND * width).enumerate().for_each(|(band, rows)| {
        for head in 0..heads {
            let q = &inputs.q.matrix(head)[band * QUERY_BAND * head_dim..][..rows.len() / heads];
            let operands = [q, inputs.k.matrix(head / group), inputs.v.matrix(head / group)];
            let output = attend(band * QUERY_BAND, operands.map(|data| view(data, head_dim)));
            for (row, values) in rows.chunks_mut(width).zip(output.chunks(head_dim)) {
                row[head * head_dim..][..head_dim].copy_from_slice(values);
            }
        }
    });
    result
}

#[cfg(test)]
mod tests {
    use super::super::Shape;
    use super::*;
    use crate::tensor::Tensor;

    fn reference(inputs: Inputs) -> Vec<f64> {
        super::super::Operands::new(inputs.into(), false).unwrap().reference
    }

    #[test]
    fn both_match_a_softmax_worked_by_hand() {
        // With head_dim 16 the scale is 1/4, so the scores are ln 3 and 0, or the reverse.
        let shape = Shape::new(2, 1, 16, 2).unwrap();
        let q = Tensor::from_rows([2, 1, 16], |head, row| row[head] = 4.0 * 3f32.ln());
        let k = Tensor::from_rows([2, 2, 16], |index, row| row[index % 2] = 1.0);
        let v = Tensor::from_rows([2, 2, 16], |index, row| row.fill([4.0, 8.0, 4.0, 8.0][index]));
        let inputs = Inputs { shape, q, k, v };
        let expected = [[5.0; 16], [7.0; 16]].concat();
        let flashed = flash(&inputs, false).into_iter().map(f64::from).collect();
        for output in [reference(inputs), flashed] {
            assert_eq!(output.len(), expected.len());
            assert!(output.iter().zip(&expected).all(|(got, want)| (got - want).abs() < 1e-5));
        }
    }

    #[test]
    fn flash_follows_the_reference_across_blocks_and_large_scores() {
        let mut inputs = Inputs::made_up(Shape::new(3, 70, 24, 300).unwrap(), 1);
        inputs.q = inputs.q.map(|value| 200.0 * value);
        let pairs = flash(&inputs, false).into_iter().zip(reference(inputs));
        assert!(pairs.into_iter().all(|(got, want)| (f64::from(got) - want).abs() < 1e-4));
    }
}
