//! `nlp_create_qkv_heads`: a fused `[batch, 1, seq, 3 x heads x head_dim]` as head-major q, k and v.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Inputs;
use super::movement::Movement;
use crate::hardware::Spec;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct QkvHeads {
    pub heads: usize,
}

impl Movement for QkvHeads {
    const NAME: &str = "nlp_create_qkv_heads";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let ([batch, seq, cols], heads) = (inputs[0].matrices(), self.heads);
        ensure!(
            (1..=cols).contains(&heads) && cols.is_multiple_of(3 * heads),
            "{cols} columns are not 3 x {heads} heads"
        );
        Ok(vec![vec![batch, heads, seq, cols / (3 * heads)]; 3])
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (fused, heads) = (inputs[0], self.heads);
        let (seq, size) = (fused.rows(), fused.cols() / (3 * heads));
        let part = |first_head: usize| {
            Tensor::from_rows([fused.batch(), heads, seq, size], |index, row| {
                let (batch, head) = (index / seq / heads, first_head + index / seq % heads);
                row.copy_from_slice(&fused.row(batch * seq + index % seq)[head * size..][..size]);
            })
        };
        Ok([0, heads, 2 * heads].map(part).into())
    }
}
