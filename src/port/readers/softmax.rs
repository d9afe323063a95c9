//! `softmax`, and its forms that scale, mask or work in place.

use anyhow::Result;
use serde::Deserialize;

use crate::graph::Value;
use crate::ops::{Mul, Scalar, Softmax};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.softmax", softmax),
    ("ttnn.softmax_in_place", softmax),
    ("ttnn.scale_mask_softmax", softmax),
    ("ttnn.scale_mask_softmax_in_place", softmax),
    ("ttnn.scale_causal_mask_hw_dims_softmax_in_place", softmax),
    ("ttnn.transformer.attention_softmax", attention_softmax),
    ("ttnn.transformer.attention_softmax_", attention_softmax),
];

/// The shards give the rest of the sharded config, and the default one has no fields.
#[derive(Deserialize)]
struct SoftmaxProgram {
    subblock_w: Option<usize>,
}

/// What all forms have in common.
fn along_rows(call: &mut Reading) -> Result<Softmax> {
    Ok(Softmax {
        dim: -1,
        numeric_stable: true,
        compute: call.compute("Softmax")?,
        default_compute: call.get::<serde_json::Value>("compute_kernel_config")?.is_null(),
        in_place: call.watched.shares.first().is_some_and(Option::is_some),
        subblock_w: None,
        scale: None,
        is_causal_mask: false,
        is_shared_mask: false,
    })
}

fn softmax(call: &mut Reading) -> Result<Vec<Value>> {
    let (x, mask) = (call.tensor("input_tensor")?, call.optional_tensor("mask")?);
    let program: Option<SoftmaxProgram> = call.get("program_config")?;
    let softmax = Softmax {
        dim: call.get::<Option<isize>>("dim")?.unwrap_or(-1),
        numeric_stable: call.get("numeric_stable")?,
        subblock_w: program.and_then(|program| program.subblock_w),
        scale: call.get("scale")?,
        // Only the form for a shared mask has a mask and no such flag.
        is_causal_mask: call.get::<Option<bool>>("is_causal_mask")?.unwrap_or(mask.is_some()),
        is_shared_mask: call.watched.name.contains("hw_dims"),
        ..along_rows(call)?
    };
    call.apply(softmax, [Some(x), mask])
}

fn attention_softmax(call: &mut Reading) -> Result<Vec<Value>> {
    let (x, mask) = (call.tensor("tensor")?, call.optional_tensor("attention_mask")?);
    let scale = call.get::<Option<f64>>("head_size")?.map_or(1.0, |size| size.sqrt().recip());
    let is_causal_mask = call.get_or_default("causal_mask")?;
    // ttnn takes this and then runs its interleaved kernel, even on shards.
    call.accept(&["program_config"]);
    if mask.is_none() {
        let product = Mul { scalar: Some(Scalar(f64::from(scale as f32))), ..Mul::default() };
        let (scores, softmax) = (call.graph.apply(product, [x])?, along_rows(call)?);
        return call.apply(softmax, [scores]);
    }
    let softmax = Softmax { scale: Some(scale), is_causal_mask, ..along_rows(call)? };
    call.apply(softmax, [Some(x), mask])
}
