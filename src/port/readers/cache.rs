//! Writing to a K/V cache. Each call returns the cache itself.

use anyhow::Result;

use crate::graph::Value;
use crate::ops::cache::{CacheWrite, PagedUpdate, PromptFill, TokenUpdate};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.fill_cache", fill),
    ("ttnn.kv_cache.fill_cache_for_user_", fill),
    ("ttnn.experimental.paged_fill_cache", fill),
    ("ttnn.update_cache", update),
    ("ttnn.kv_cache.update_cache_for_token_", update),
    ("ttnn.experimental.paged_update_cache", |call| paged_update(call, "")),
    ("ttnn.experimental.paged_fused_update_cache", |call| {
        call.is_rough = true;
        Ok([paged_update(call, "1")?, paged_update(call, "2")?].concat())
    }),
];

fn cache_and_x(call: &mut Reading) -> Result<[Value; 2]> {
    let cache = call.tensor(call.name_among(&["cache_tensor", "cache"]))?;
    Ok([cache, call.tensor(call.name_among(&["input_tensor", "input"]))?])
}

/// ttnn takes a compute config here, and does not use it.
fn fill(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["compute_kernel_config"]);
    let [cache, x] = cache_and_x(call)?.map(Some);
    let inputs =
        [cache, x, call.optional_tensor("page_table")?, call.optional_tensor("batch_idx_tensor")?];
    let fill = PromptFill {
        batch_idx: call.get(call.name_among(&["batch_idx", "batch_index"]))?,
        update_idx: call.get_or_default("update_idx")?,
    };
    call.apply(CacheWrite(fill), inputs)
}

fn update(call: &mut Reading) -> Result<Vec<Value>> {
    let update = TokenUpdate {
        update_idx: call.get(call.name_among(&["update_idx", "update_index"]))?,
        batch_offset: call.get("batch_offset")?,
        fp32_acc: call.compute("Update")?.fp32_acc,
    };
    let inputs = cache_and_x(call)?;
    call.apply(CacheWrite(update), inputs)
}

/// The fused form has two caches, whose arguments end in a `number`.
fn paged_update(call: &mut Reading, number: &str) -> Result<Vec<Value>> {
    call.accept(&["share_cache"]);
    let update = PagedUpdate {
        update_idxs: call.get("update_idxs")?,
        fp32_acc: call.compute("Update")?.fp32_acc,
    };
    let [cache, x] = ["cache_tensor", "input_tensor"].map(|name| format!("{name}{number}"));
    let inputs = call.inputs(&[&cache, &x, "page_table", "update_idxs_tensor"])?;
    call.apply(CacheWrite(update), inputs)
}
