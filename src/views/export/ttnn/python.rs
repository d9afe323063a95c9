//! A matmul's call of ttnn, and other values, as Python.

use crate::graph::HeadLayout;
use crate::hardware::{Matmul, MatmulConfig, Placement};
use crate::ops::matmul::{Fusion, resolve};
use crate::ops::{Argument, Call};

/// Writes a value on one line. A user's text stays text.
pub(super) fn source(value: impl Into<Argument>) -> String {
    value.into().python(&[], None)
}

pub(super) fn heads(layout: Option<HeadLayout>) -> String {
    layout.map_or("None".into(), |HeadLayout { size, padded, pieces }| {
        format!("Heads({size}, {padded}, {pieces})")
    })
}

/// Returns the call with its config. `auto` is spelt out, so that a later ttnn cannot choose
/// otherwise, unless that would change the bits or the shards.
pub(super) fn matmul_call(case: &Matmul) -> (MatmulConfig, Call) {
    let (fusion, explicit) = (Fusion::of(case), Matmul { config: resolve(case), ..*case });
    let is_same = Fusion::of(&explicit).fused_bias == fusion.fused_bias;
    if case.config == explicit.config || !is_same || case.memory.any_sharded() {
        return (case.config, case.ttnn_call());
    }
    // The explicit config must not take in an activation that `auto` runs afterwards.
    let afterwards = case.fused_activation.filter(|_| fusion.fused_activation.is_none());
    let fused_activation = case.fused_activation.filter(|_| afterwards.is_none());
    let call = Matmul { fused_activation, ..explicit }.ttnn_call();
    (explicit.config, call.with_some("activation", afterwards))
}

/// Writes the Python that builds one case's configs.
pub fn snippet(case: &Matmul) -> String {
    let ((_, call), plain) = (matmul_call(case), Matmul::new([1; 3], case.w_dtype, case.compute));
    let placed = |role: &str, placement: Placement| match placement {
        Placement::Dram => role.to_owned(),
        _ => format!("{role} in {placement}"),
    };
    let is_shown = |(name, value): &&(&str, Argument)| match *name {
        "dtype" => case.out_dtype != plain.out_dtype,
        "memory_config" => case.memory != plain.memory,
        _ => !matches!(value, Argument::Input(_)),
    };
    let line =
        |(name, value): &(&str, Argument)| format!("\n{name} = {}", value.python(&[], Some("")));
    format!(
        "# For ttnn.{}, with {} {} and {} {}{}",
        call.name,
        source(case.a_dtype),
        placed("activations", case.memory.a),
        source(case.w_dtype),
        placed("weights", case.memory.w),
        call.keywords.iter().filter(is_shown).map(line).collect::<String>()
    )
}
