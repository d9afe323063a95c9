//! `nlp_concat_heads`: `[batch, heads, seq, head_dim]` as `[batch, 1, seq, heads x head_dim]`.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::movement::{Movement, Moves, whole_tiles};
use super::{Call, Inputs, Signature};
use crate::hardware::{Spec, l1, tiles};
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConcatHeads {}

impl Movement for ConcatHeads {
    const NAME: &str = "nlp_concat_heads";

    fn shapes(&self, inputs: &Inputs<Spec>) -> Result<Vec<Vec<usize>>> {
        let [batch, heads, seq, head_dim] = inputs[0].shape[..] else {
            bail!("{:?} is not [batch, heads, seq, head_dim]", inputs[0].shape)
        };
        Ok(vec![vec![batch, 1, seq, heads * head_dim]])
    }

    fn call(&self, types: &Signature) -> Call {
        types.placing(Call::on("experimental.nlp_concat_heads", 1))
    }

    fn method(&self, types: &Signature) -> Moves {
        Moves::TileRows(tiles(types.outputs[0].cols()))
    }

    fn rearrange(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (x, heads) = (inputs[0], inputs[0].shape()[1]);
        let shape = [x.shape()[0], 1, x.rows(), heads * x.cols()];
        Ok(vec![x.permuted(&[0, 2, 1, 3])?.reshape(shape)?])
    }

    /// The kernel holds two tile rows of all heads.
    fn check(&self, types: &Signature) -> Result<u64, String> {
        types.refuse_bfp4()?;
        if types.inputs[0].shape[1] > 1 {
            whole_tiles(types.inputs[0].cols())?;
        }
        let joined = &types.outputs[0];
        l1::buffers_end(2 * tiles(joined.cols()) * joined.format.tile_bytes())
            .map_err(|reason| format!("joining the heads: {reason}"))
    }
}
