//! `paged_update_cache`: one token of each user, as `[1, users, heads, head_dim]`, goes to that user's
//! own position. The page table is optional.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::write::{INDEX, PAGES, RowWrite, WriteSite, Writes, registers};
use crate::hardware::rule::require;
use crate::hardware::{DType, Spec, TILE, l1, tiles};
use crate::ops::decoding::{by_user, check_by_user, check_pages, check_positions, positions};
use crate::ops::{Call, Inputs, Signature};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PagedUpdate {
    /// Each user's position, for a call that has no tensor of them.
    #[serde(default)]
    pub update_idxs: Vec<u32>,
    #[serde(default)]
    pub fp32_acc: bool,
}

impl Writes for PagedUpdate {
    const NAME: &str = "paged_update_cache";
    const OPTIONAL: &[&str] = &["pages", "positions"];

    fn typical_x([users, heads, _, width]: [usize; 4], _: DType) -> Spec {
        let x = Spec::new([1, users, heads, width], DType::Bf16);
        x.clone().placed(by_user(&x))
    }

    /// `x` may have more heads than the cache, as it does after a rotation.
    fn fit(&self, inputs: &Inputs<Spec>) -> Result<()> {
        let (cache, x, pages) = (&inputs[0].shape, &inputs[1].shape, inputs.optional(PAGES));
        let has_users = pages.is_some() || [1, x[1]].contains(&cache[0]);
        ensure!(has_users && cache[1] <= x[2], "x of {x:?} does not fit a cache of {cache:?}");
        ensure!(cache[1] <= TILE, "a cache of more than {TILE} heads is not modelled");
        check_positions(inputs.optional(INDEX), &self.update_idxs, "update_idxs", x[1])?;
        pages.map_or(Ok(()), |pages| check_pages(pages, &inputs[0], x[1]))
    }

    fn call(&self, types: &Signature) -> Call {
        let is_shared =
            types.input(PAGES).is_none() && types.inputs[0].shape[0] < types.inputs[1].shape[1];
        Call::on("experimental.paged_update_cache", 2)
            .with("update_idxs", self.update_idxs.clone())
            .with_some("update_idxs_tensor", types.input(INDEX))
            .with("share_cache", is_shared)
            .with_some("page_table", types.input(PAGES))
            .with("compute_kernel_config", registers(self.fp32_acc))
    }

    fn check(&self, types: &Signature) -> Result<u64, String> {
        let (cache, x) = (&types.inputs[0], &types.inputs[1]);
        check_by_user(x)?;
        let pages = types.inputs.optional(PAGES).map_or(0, Spec::cols);
        require!(pages <= cache.shape[0], "a user's pages outnumber the cache's blocks");
        let column = (2 + x.shape[1]) * cache.format.tile_bytes()
            + 4 * registers(self.fp32_acc || cache.format == DType::Fp32)
                .register_format()
                .tile_bytes();
        let positions = types.inputs.optional(INDEX).map_or(0, |spec| spec.format.tile_bytes());
        l1::buffers_end(tiles(x.cols()) * column + positions + 4 * pages)
    }

    fn rows(&self, WriteSite { specs, layout, index }: WriteSite) -> Result<Vec<RowWrite>> {
        let [users, rows, _] = specs[1].matrices();
        let positions = positions(index, &self.update_idxs, users)?;
        let write = |(user, head): (usize, usize)| {
            let to = layout.row(user, head, positions[user]?);
            Some(to.map(|to| RowWrite { to, from: Some(user * rows + head) }))
        };
        ndarray::indices((users, specs[0].shape[1])).into_iter().filter_map(write).collect()
    }

    fn fp32_acc(&self) -> Option<bool> {
        Some(self.fp32_acc)
    }

    fn jobs(inputs: &Inputs<Spec>) -> [usize; 2] {
        [inputs[1].shape[1], inputs[0].shape[1]]
    }
}
