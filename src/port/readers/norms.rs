//! `layer_norm` and `rms_norm`.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::graph::Value;
use crate::ops::{Norm, Op};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] =
    &[("ttnn.layer_norm", norm::<false>), ("ttnn.rms_norm", norm::<true>)];

/// The fields of either program config that the input's shards do not already give.
#[derive(Default, Deserialize)]
#[serde(default)]
struct NormProgram {
    subblock_w: Option<usize>,
    inplace: bool,
    legacy_reduction: bool,
    use_welford: bool,
}

fn norm<const RMS: bool>(call: &mut Reading) -> Result<Vec<Value>>
where
    Op: From<Norm<RMS>>,
{
    let x = call.tensor("input_tensor")?;
    let program: NormProgram = call.get_or_default("program_config")?;
    ensure!(!program.use_welford, "`use_welford` is not modelled");
    // Only Welford's method reads this.
    call.accept(&["recip_tensor"]);
    let is_sharded = call.spec(x)?.memory.placement.is_sharded();
    let norm = Norm::<RMS> {
        subblock_w: is_sharded.then(|| program.subblock_w.unwrap_or(1)),
        in_place: program.inplace,
        legacy_reduction: program.legacy_reduction,
        ..Norm::new(call.get("epsilon")?, call.compute("LayerNorm")?)
    };
    let inputs = call.inputs(&["input_tensor", "weight", "bias", "residual_input_tensor"])?;
    call.apply(norm, inputs)
}
