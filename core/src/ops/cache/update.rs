//! `update_cache`: one token of every user, as `[1, heads, users, head_dim]`, goes to one position.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::write::{RowWrite, WriteSite, Writes, registers};
use crate::hardware::{DType, Spec, TILE, l1, tiles};
use crate::ops::{Call, Inputs, Signature};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TokenUpdate {
    #[serde(default)]
    pub update_idx: usize,
    /// The row of `x` that belongs to the cache's first user.
    #[serde(default)]
    pub batch_offset: usize,
    #[serde(default)]
    pub fp32_acc: bool,
}

impl Writes for TokenUpdate {
    const NAME: &str = "update_cache";
    const OPTIONAL: &[&str] = &[];

    fn typical_x([users, heads, _, width]: [usize; 4], _: DType) -> Spec {
        Spec::new([1, heads, users, width], DType::Bf16)
    }

    fn fit(&self, inputs: &Inputs<Spec>) -> Result<()> {
        let (cache, x) = (&inputs[0].shape, &inputs[1].shape);
        let has_users =
            self.batch_offset.saturating_add(cache[0]) <= x[2] && tiles(x[2]) == tiles(cache[0]);
        ensure!(x[1] == cache[1] && has_users, "x of {x:?} does not fit a cache of {cache:?}");
        ensure!(
            self.update_idx < cache[2],
            "position {} is outside a cache of {}",
            self.update_idx,
            cache[2]
        );
        Ok(())
    }

    fn call(&self, _: &Signature) -> Call {
        Call::on("update_cache", 2)
            .with("update_idx", self.update_idx)
            .with("batch_offset", self.batch_offset)
            .with("compute_kernel_config", registers(self.fp32_acc))
    }

    /// The kernel takes the users in pairs where it can, and holds a whole head's results.
    fn check(&self, types: &Signature) -> Result<u64, String> {
        types.refuse_bfp4()?;
        let (cache, x) = (&types.inputs[0], &types.inputs[1]);
        let at_once = if cache.shape[0].is_multiple_of(2) { 4 } else { 2 };
        let read = if x.memory.placement.is_sharded() { 0 } else { 2 * x.format.tile_bytes() };
        let results = x.shape[2].next_multiple_of(TILE);
        let column = (at_once + results) * cache.format.tile_bytes()
            + read
            + 2 * at_once * registers(self.fp32_acc).register_format().tile_bytes();
        l1::buffers_end(tiles(x.cols()) * column)
    }

    fn rows(&self, WriteSite { specs, layout, .. }: WriteSite) -> Result<Vec<RowWrite>> {
        let [heads, rows, _] = specs[1].matrices();
        let write = |(user, head)| {
            let to = layout.row(user, head, self.update_idx)?;
            Ok(RowWrite { to, from: Some(head * rows + self.batch_offset + user) })
        };
        ndarray::indices((specs[0].shape[0], heads)).into_iter().map(write).collect()
    }

    fn fp32_acc(&self) -> Option<bool> {
        Some(self.fp32_acc)
    }

    fn jobs(inputs: &Inputs<Spec>) -> [usize; 2] {
        let cache = &inputs[0].shape;
        [cache[1] * tiles(cache[0]), cache[0].min(TILE)]
    }
}
