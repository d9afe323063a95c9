//! The faster cases that could stand in for a profiled one without any change around it.

use serde::Serialize;

use crate::groups::grouped;
use crate::hardware::{
    Card, ComputeConfig, DType, Fidelity, Matmul, MatmulConfig, MatmulFamily, Mcast, Placement,
    Placements,
};
use crate::metrics::{Accuracy, Limits};
use crate::ops::matmul::{
    Blocking, MatmulAssessment, a_spec, assess, fastest_in, fastest_reblocked, out_spec,
    spare_l1_bytes,
};

/// A smaller gain than this could well be the timing model's own error.
pub(super) const MIN_GAIN: f64 = 0.05;
/// Each change beyond the config, such as another function or dtype, must gain this much more. So
/// must a case that lies outside the model's data.
const GAIN_PER_RISK: f64 = 0.03;

/// Without a budget, a suggestion may multiply the error by at most this.
const MOST_ERROR_GROWTH: f64 = 1.25;

/// These say what a suggestion may change.
#[derive(Debug, Serialize)]
pub struct Freedom {
    pub families: Vec<MatmulFamily>,
    /// The weights may stay, or move to one of these.
    pub weight_memory: Vec<Placement>,
    /// Precision may change only within a budget.
    pub budget: Option<Limits>,
    /// A suggestion leaves this many bytes of L1 free, or as many as the current config if fewer.
    pub l1_reserve: u64,
}

impl Freedom {
    /// Says whether a suggestion may take the accuracy from `before` to `after`.
    pub(super) fn allows(&self, before: &Accuracy, after: &Accuracy) -> bool {
        match &self.budget {
            Some(budget) => budget.failure(after, &[]).is_none(),
            None => before
                .rel_l2
                .zip(after.rel_l2)
                .is_none_or(|(old, new)| new <= MOST_ERROR_GROWTH * old),
        }
    }
}

/// Returns the legal cases that are clearly faster than `current_us`, the best first.
pub(super) fn faster_cases(
    current: &Matmul,
    current_us: f64,
    freedom: &Freedom,
    card: &Card,
) -> Vec<(Matmul, MatmulAssessment)> {
    let wanted = current.l1_taken + freedom.l1_reserve;
    let l1_taken = wanted.min(spare_l1_bytes(current).max(1)).max(current.l1_taken);
    let fixed = Matmul { l1_taken, a_shard: a_spec(current).memory.shard, ..*current };
    let around = |case: &Matmul| (a_spec(case).memory, out_spec(case).memory);
    let mut found = Vec::new();
    for setting in settings(&fixed, freedom) {
        for config in configs(&setting, current, freedom, card) {
            let case = Matmul { config, ..setting };
            let assessment = assess(&case, card);
            let is_safe = assessment.error.is_none()
                && assessment.warning.is_none()
                && assessment.separate.is_empty()
                && around(&case) == around(&fixed);
            let Some(us) = assessment.predicted_us.filter(|_| is_safe) else { continue };
            if us <= (1.0 - MIN_GAIN) * current_us {
                let risks =
                    changes(current, &case) + usize::from(assessment.extrapolated.is_some());
                let rank = us * (1.0 + GAIN_PER_RISK * risks as f64);
                found.push((rank, Matmul { l1_taken: current.l1_taken, ..case }, assessment));
            }
        }
    }
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    found.into_iter().map(|(_, case, assessment)| (case, assessment)).collect()
}

/// Says whether the K block must stay, since it has to suit shards whose width is not known.
pub(super) fn keeps_depth(current: &Matmul) -> bool {
    let is_cut_along_k = [Placement::L1WidthSharded, Placement::L1BlockSharded];
    current.a_shard.is_none() && is_cut_along_k.contains(&current.memory.a)
}

/// Returns the case at each precision and placement of its weights that is allowed.
fn settings(case: &Matmul, freedom: &Freedom) -> Vec<Matmul> {
    // A batch of "weights" is the output of another operation, as in attention.
    let has_weights = case.w_batch() == 1;
    let mut settings = vec![*case];
    for &w in freedom.weight_memory.iter().filter(|&&w| has_weights && w != case.memory.w) {
        settings.push(Matmul { memory: Placements { w, ..case.memory }, w_shard: None, ..*case });
    }
    // The emulator cannot hold fp32 operands to a budget.
    if freedom.budget.is_none() || [case.a_dtype, case.w_dtype].contains(&DType::Fp32) {
        return settings;
    }
    let dtypes = DType::OPERANDS.into_iter();
    let mut all = Vec::new();
    for w_dtype in dtypes.filter(|&dtype| has_weights || dtype == case.w_dtype) {
        for &fidelity in Fidelity::ALL {
            for [fp32_acc, packer_l1_acc] in
                [[true, true], [true, false], [false, true], [false; 2]]
            {
                let compute = ComputeConfig { fidelity, fp32_acc, packer_l1_acc, ..case.compute };
                all.extend(settings.iter().map(|case| Matmul { w_dtype, compute, ..*case }));
            }
        }
    }
    all
}

fn configs(
    setting: &Matmul,
    current: &Matmul,
    freedom: &Freedom,
    card: &Card,
) -> Vec<MatmulConfig> {
    let is_sharded = current.memory.any_sharded();
    let own = current.config.family();
    let mut configs = Vec::new();
    if is_sharded && freedom.families.contains(&own) {
        configs.extend(fastest_reblocked(setting, keeps_depth(current), card));
    }
    // Another layout needs shards that are known for certain, or none.
    let weights_move = setting.memory.w != current.memory.w;
    if !is_sharded || own == MatmulFamily::Minimal || (weights_move && !keeps_depth(current)) {
        // These two have drawbacks of their own, so each is weighed against the best of the others.
        let apart = [MatmulFamily::Minimal, MatmulFamily::Reuse];
        let groups = grouped(freedom.families.clone(), |&own| apart.map(|family| family == own));
        let fastest = groups.iter().filter_map(|families| fastest_in(families, setting, card));
        configs.extend(fastest.filter_map(|config| for_any_release(setting, config, card)));
    }
    configs
}

/// Before ttnn 0.81.1, `reuse` could skip rows on a core that took several parts of a matrix. The
/// profile may be from such a release, so those cores get whole matrices.
fn for_any_release(setting: &Matmul, config: MatmulConfig, card: &Card) -> Option<MatmulConfig> {
    let ([mt, ..], passes) = (setting.tiles(), Blocking::of(&Matmul { config, ..*setting }).passes);
    match config {
        MatmulConfig::Reuse(blocks) if blocks.per_core_m < mt && passes > 1 => {
            let config = MatmulConfig::Reuse(Mcast { per_core_m: mt, ..blocks });
            fastest_reblocked(&Matmul { config, ..*setting }, false, card)
        }
        _ => Some(config),
    }
}

fn changes(from: &Matmul, to: &Matmul) -> usize {
    let is_minimal = |case: &Matmul| case.config.family() == MatmulFamily::Minimal;
    let changes = [
        is_minimal(from) != is_minimal(to),
        from.memory != to.memory,
        from.w_dtype != to.w_dtype,
        from.compute.fidelity != to.compute.fidelity,
        from.compute.fp32_acc != to.compute.fp32_acc,
        from.compute.packer_l1_acc != to.compute.packer_l1_acc,
    ];
    changes.into_iter().filter(|&differs| differs).count()
}
