//! `fill_cache`, and `paged_fill_cache` if there is a page table: a prompt's keys or values, which are
//! `[1, heads, seq, head_dim]`, go into one user's cache by whole tiles.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::write::{INDEX, PAGES, RowWrite, WriteSite, Writes};
use crate::hardware::{DType, Spec, TILE, l1, tiles};
use crate::ops::decoding::{check_indices, check_pages, row_bytes};
use crate::ops::{Call, Inputs, Signature};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PromptFill {
    /// The user, unless a tensor names one.
    #[serde(default)]
    pub batch_idx: usize,
    /// The first position that is written.
    #[serde(default)]
    pub update_idx: usize,
}

impl Writes for PromptFill {
    const NAME: &str = "fill_cache";
    const OPTIONAL: &[&str] = &["pages", "user"];

    fn typical_x([_, heads, seq, width]: [usize; 4], format: DType) -> Spec {
        Spec::new([1, heads, seq, width], format)
    }

    fn fit(&self, inputs: &Inputs<Spec>) -> Result<()> {
        let (cache, x, pages) = (&inputs[0], &inputs[1], inputs.optional(PAGES));
        ensure!(cache.format == x.format, "the cache is {} and x is {}", cache.format, x.format);
        let capacity = cache.shape[2] * pages.map_or(1, Spec::cols);
        ensure!(
            x.shape[1] == cache.shape[1] && self.update_idx.saturating_add(x.shape[2]) <= capacity,
            "x of {:?} does not fit a cache of {:?} from position {}",
            x.shape,
            cache.shape,
            self.update_idx
        );
        ensure!(self.update_idx.is_multiple_of(TILE), "`update_idx` must be a multiple of {TILE}");
        let Some(pages) = pages else {
            ensure!(
                inputs.optional(INDEX).is_none(),
                "only a paged call takes a tensor for its `user`"
            );
            ensure!(self.batch_idx < cache.shape[0], "the cache has no user {}", self.batch_idx);
            return Ok(());
        };
        ensure!(self.update_idx == 0, "a paged call takes no `update_idx`");
        inputs.optional(INDEX).map_or(Ok(()), |user| check_indices(user, "user"))?;
        check_pages(pages, cache, self.batch_idx.saturating_add(1))
    }

    fn call(&self, types: &Signature) -> Call {
        match types.input(PAGES) {
            Some(_) => Call::on("experimental.paged_fill_cache", 3)
                .with_some("batch_idx_tensor", types.input(INDEX)),
            None => Call::on("fill_cache", 2).with("update_idx", self.update_idx),
        }
        .with("batch_idx", self.batch_idx)
    }

    fn check(&self, types: &Signature) -> Result<u64, String> {
        let (x, tile) = (&types.inputs[1], types.inputs[1].format.tile_bytes());
        l1::buffers_end(match types.inputs.optional(PAGES) {
            Some(pages) => 2 * tiles(x.cols()) * tile + row_bytes(pages),
            None => {
                types.refuse_bfp4()?;
                if x.memory.placement.is_sharded() { 0 } else { 2 * tile }
            }
        })
    }

    fn rows(&self, WriteSite { specs, layout, index }: WriteSite) -> Result<Vec<RowWrite>> {
        let user = index.map_or(self.batch_idx, |user| user.data()[0] as usize);
        let users = specs.optional(PAGES).map_or(specs[0].shape[0], |pages| pages.stacked().0);
        ensure!(user < users, "the cache has no user {user}");
        let [heads, seq, _] = specs[1].matrices();
        let written = seq.next_multiple_of(TILE).min(layout.capacity() - self.update_idx);
        let write = |(head, position)| {
            let to = layout.row(user, head, self.update_idx + position)?;
            Ok(RowWrite { to, from: (position < seq).then_some(head * seq + position) })
        };
        ndarray::indices((heads, written)).into_iter().map(write).collect()
    }

    fn fp32_acc(&self) -> Option<bool> {
        None
    }

    fn jobs(inputs: &Inputs<Spec>) -> [usize; 2] {
        let [heads, seq, _] = inputs[1].matrices();
        [heads * tiles(seq), 1]
    }
}
