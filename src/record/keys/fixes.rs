//! What `advise` finds for the calls other than matmuls.

use serde::{Deserialize, Serialize};

use crate::named_enum;
use crate::record::SourceLine;

/// Which calls of a profile or a program are meant.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NamedCalls {
    /// The op code, or the name of ttnn's function.
    pub operation: String,
    /// The sizes, dtypes and placements of the first input and the result.
    pub tensors: String,
    /// The first lines of the profile on which the calls stand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile_lines: Vec<u64>,
    #[serde(flatten)]
    pub place: Option<SourceLine>,
}

/// One distinct call other than a matmul.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OtherCall {
    #[serde(flatten)]
    pub named: NamedCalls,
    /// How often the call is made.
    pub calls: usize,
    /// The mean kernel time of one call in the profile.
    pub profiled_us: Option<f64>,
    /// The timing model's time for one call.
    pub predicted_us: Option<f64>,
    /// Whether there is no prediction, or it misses `profiled_us` by more than 25%.
    pub uncertain: bool,
    /// How the call lies outside the data that the timing model was fitted to.
    pub extrapolated: Option<String>,
    /// Why there is no prediction, or what the prediction assumes.
    pub remark: Option<String>,
}

/// Calls that have no predicted time. In a program's run, they add nothing to the total.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Unmodelled {
    pub operation: String,
    /// Why these calls are not modelled, or null if no call of the operation is.
    pub reason: Option<String>,
    pub calls: usize,
    /// The profiled time of all these calls.
    pub us: Option<f64>,
    /// That time as a share of `total_us`.
    pub share: Option<f64>,
}

named_enum! {
    pub enum FixKind as "kind of fix" {
        Attention = "attention",
        Norm = "norm",
        /// The calls leave their tensor as it was.
        Remove = "remove",
        /// One call does the work of two.
        Merge = "merge",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CallFix {
    /// `attention` or `norm` for a new config, `remove` for calls to drop, and `merge` for two
    /// calls that one can replace.
    pub kind: FixKind,
    /// What to do, in words.
    pub action: String,
    /// The calls to make for attention or a norm, whose inputs have the names of their roles.
    pub python: Option<String>,
    /// How often the fix applies, each time to one of each of the `changed` calls.
    pub calls: usize,
    /// The calls that the fix changes or drops.
    pub changed: Vec<ChangedCall>,
    /// How many moves the fix adds. Their time is part of `expected_us`.
    pub added_moves: usize,
    /// False only if the results are known to stay the same.
    pub changes_bits: bool,
    /// The emulated errors on made-up values, before and after.
    pub rel_l2: Option<[f64; 2]>,
    /// What the fix depends on that the profile cannot show.
    pub condition: Option<String>,
    /// Whether the timing model misses the profiled time of a call that is kept by more than 25%.
    pub uncertain: bool,
    /// How the saving rests on no published measurement.
    pub extrapolated: Option<String>,
    /// The time that the fix saves over all its calls.
    pub saving_us: f64,
    /// That saving as a share of `total_us`.
    pub saving_share: f64,
}

/// A call that a fix changes or drops.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ChangedCall {
    #[serde(flatten)]
    pub named: NamedCalls,
    /// The time of one call before the fix.
    pub us: f64,
    /// The time of one call after the fix, which is 0 if the call is dropped.
    pub expected_us: f64,
}
