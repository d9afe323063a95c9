//! `nlp_create_qkv_heads`: the heads of q, k and v, side by side in `[batch, 1, seq, *]`, as three
//! head-major tensors.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::movement::{Movement, Moves, whole_tiles};
use super::{Call, Inputs, Signature};
use crate::hardware::{Spec, l1, tiles};
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QkvHeads {
    pub heads: usize,
    /// Without this, there are as many heads of keys and of values as of queries.
    #[serde(default)]
    pub kv_heads: Option<usize>,
}

impl QkvHeads {
    pub fn counts(&self) -> [usize; 3] {
        let kv_heads = self.kv_heads.unwrap_or(self.heads);
        [self.heads, kv_heads, kv_heads]
    }
}

impl Movement for QkvHeads {
    const NAME: &str = "nlp_create_qkv_heads";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let ([batch, seq, cols], counts) = (inputs[0].matrices(), self.counts());
        ensure!(
            counts.iter().all(|count| (1..=cols).contains(count))
                && cols.is_multiple_of(counts.iter().sum()),
            "{cols} columns are not {counts:?} heads of one size"
        );
        Ok(counts.map(|heads| vec![batch, heads, seq, cols / counts.iter().sum::<usize>()]).into())
    }

    fn call(&self, types: &Signature) -> Call {
        let call = Call::on("experimental.nlp_create_qkv_heads", 1)
            .with("num_heads", self.heads)
            .with("num_kv_heads", self.counts()[1]);
        types.placing(call.with("transpose_k_heads", false))
    }

    fn check(&self, types: &Signature) -> Result<u64, String> {
        types.refuse_bfp4()?;
        let shape = &types.inputs[0].shape;
        if shape.len() == 4 && shape[1] > 1 {
            return Err(format!("it takes [batch, 1, seq, width], not {shape:?}"));
        }
        whole_tiles(types.outputs[0].cols())?;
        // The kernel holds two runs of a head's tiles.
        let head = tiles(types.outputs[0].cols());
        let run = [8, 4].into_iter().find(|&run| head.is_multiple_of(run)).unwrap_or(2);
        l1::buffers_end(2 * run * types.inputs[0].format.tile_bytes())
    }

    fn method(&self, types: &Signature) -> Moves {
        Moves::TileRows(tiles(types.inputs[0].cols()))
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (fused, counts) = (inputs[0], self.counts());
        let (seq, size) = (fused.rows(), fused.cols() / counts.iter().sum::<usize>());
        let part = |part: usize| {
            let (heads, first_head) = (counts[part], counts[..part].iter().sum::<usize>());
            Tensor::from_rows([fused.batch(), heads, seq, size], |index, row| {
                let (batch, head) = (index / seq / heads, first_head + index / seq % heads);
                row.copy_from_slice(&fused.row(batch * seq + index % seq)[head * size..][..size]);
            })
        };
        Ok([0, 1, 2].map(part).into())
    }
}
