//! What can be said of a matmul without running it.

use serde::Serialize;

use super::{
    Blocking, Bound, Fusion, Kernel, coverage, l1, legality, on_card, output, resolve, shards,
    timing,
};
use crate::hardware::{Card, Matmul, MatmulConfig, ShardSpec};

/// A case that breaks a rule has only its `config`
/// and `error`; one that only lacks memory has everything.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct MatmulAssessment {
    /// The case's config, with `auto` made explicit.
    pub config: MatmulConfig,
    pub kernel: Option<Kernel>,
    /// The activations' shards, as stated or as derived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub a_shard: Option<ShardSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_shard: Option<ShardSpec>,
    /// ttnn runs these, `bias` or `activation`, as operations of their own after the matmul.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub separate: Vec<&'static str>,
    /// The address at which a core's circular buffers end.
    pub l1_bytes: Option<u64>,
    /// What the case's tensors and `l1_taken` hold of each core's L1.
    pub l1_tensor_bytes: Option<u64>,
    /// Why ttnn 0.81.1 refuses the case.
    pub error: Option<String>,
    /// A hazard in a config that ttnn accepts.
    pub warning: Option<String>,
    /// The time includes the separate operations.
    pub predicted_us: Option<f64>,
    pub bound: Option<Bound>,
    /// How the case lies outside the measurements that the model was fitted to.
    pub extrapolated: Option<String>,
}

pub fn assess(case: &Matmul, card: &Card) -> MatmulAssessment {
    let case = &on_card(case, card);
    let broken_rule = legality::broken_rule(case);
    let blocking = broken_rule.is_none().then(|| Blocking::of(case));
    let l1_bytes = blocking.map(|blocking| l1::buffer_end(case, &blocking));
    let l1_tensor_bytes = blocking.map(|_| l1::tensor_bytes(case));
    let shortage = || {
        legality::dram_overflow(case, card).or(l1::fits(case, l1_bytes?, l1_tensor_bytes?).err())
    };
    let fusion = Fusion::of(case);
    let separate =
        [("bias", fusion.separate_bias), ("activation", fusion.separate_activation.is_some())];
    MatmulAssessment {
        config: resolve(case),
        kernel: blocking.map(|blocking| blocking.kernel),
        a_shard: shards::a_shard(case),
        out_shard: blocking.and_then(|_| output::out_shard(case)),
        separate: separate.into_iter().filter_map(|(name, is)| is.then_some(name)).collect(),
        l1_bytes,
        l1_tensor_bytes,
        error: broken_rule.or_else(shortage),
        warning: blocking.and_then(|_| legality::hazard(case)),
        predicted_us: blocking.map(|blocking| timing::predict_us(case, &blocking, card)),
        bound: blocking.map(|blocking| timing::bound(case, &blocking, card)),
        extrapolated: blocking.and_then(|blocking| coverage::gap(case, &blocking, &card.fitted)),
    }
}
