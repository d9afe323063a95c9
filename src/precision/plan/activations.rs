//! A plan's choice of bfp8 for a projection's result.

use anyhow::Result;

use super::findings::Choice;
use crate::graph::Probe;
use crate::hardware::{ComputeConfig, DType, Fidelity, Matmul};
use crate::ops::Op;
use crate::precision::{Lowering, Setting, Stage, TuningScope};

/// Attention or an activation follows, whose own result is then rounded to bfp8 as well. No slope
/// damps an activation's rounding, and in GR00T's DiT it adds nearly three times the matmul's.
const ROUNDINGS: f64 = 2.0;
const ROUNDINGS_WITH_ACTIVATION: f64 = 3.6;

/// Twins of the `choices` that are worth having, with their results in bfp8. `stage` is the model's
/// own, and `lowered` any form of it. The projection has one of the `probes` for each of its matmuls.
pub(super) fn narrowed(
    choices: &[Choice],
    (stage, lowered, projection): (&Stage, &Stage, &str),
    probes: &mut [Probe],
    (lowering, tuned): (&Lowering, TuningScope),
) -> Result<Vec<Choice>> {
    let matmuls = Vec::from_iter(lowered.matmuls().filter(|&(_, own, _)| own == projection));
    // `kv_dtype` decides the format of hoisted keys and values.
    let is_timed = matmuls.iter().all(|&(step, ..)| step >= lowered.graph.program.timed_from);
    if !tuned.covers_layers() || !is_timed || stage.gives_logits {
        return Ok(Vec::new());
    }
    let Some(saved_us) = lowering.narrowing_saves_us(stage, projection, tuned)? else {
        return Ok(Vec::new());
    };
    let mut added = 0.0;
    for ((.., case), probe) in matmuls.into_iter().zip(probes) {
        // The most precise product shows the rounding of its result best.
        let compute = ComputeConfig::new(Fidelity::HiFi4, true);
        let wide = Matmul { w_dtype: DType::Bf16, compute, fused_activation: None, ..*case };
        added += probe.squared_error(&Matmul { out_dtype: DType::Bfp8, ..wide })?
            - probe.squared_error(&wide)?;
    }
    // Without either flag, the partial sums would wait in bfp8 too.
    let keeps_sums =
        |own: &&Choice| own.setting.compute.fp32_acc || own.setting.compute.packer_l1_acc;
    let is_unbeaten = |own: &&Choice| {
        let beats = |other: &Choice| {
            other.predicted_us < own.predicted_us && other.squared_error < own.squared_error
        };
        !choices.iter().filter(keeps_sums).any(beats)
    };
    let is_activated = |(step, own, _): (usize, &str, _)| {
        let next = stage.graph.program.steps.get(step + 1);
        own == projection && next.is_some_and(|next| matches!(next.op, Op::Activate(_)))
    };
    let roundings =
        if stage.matmuls().any(is_activated) { ROUNDINGS_WITH_ACTIVATION } else { ROUNDINGS };
    let twin = |own: &Choice| Choice {
        setting: Setting { out_dtype: Some(DType::Bfp8), ..own.setting },
        predicted_us: own.predicted_us - saved_us * stage.repeats as f64,
        squared_error: own.squared_error + roundings * added,
    };
    let is_measured = added.is_finite() && added > 0.0;
    Ok(choices
        .iter()
        .filter(|_| is_measured)
        .filter(keeps_sums)
        .filter(is_unbeaten)
        .map(twin)
        .collect())
}
