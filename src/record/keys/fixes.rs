//! What `advise` finds for the calls other than matmuls.

use serde::{Deserialize, Serialize};

use crate::named_enum;
use crate::record::SourceLine;

/// This says which calls of a profile or a program are meant.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NamedCalls {
    /// This is the op code, or the name of ttnn's function.
    pub operation: String,
    /// These are the sizes, dtypes and placements of the first input and the result.
    pub tensors: String,
    /// These are the first lines of the profile on which the calls stand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile_lines: Vec<u64>,
    #[serde(flatten)]
    pub place: Option<SourceLine>,
}

/// This is one distinct call. Its times are those of one call.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OtherCall {
    #[serde(flatten)]
    pub named: NamedCalls,
    pub calls: usize,
    pub profiled_us: Option<f64>,
    pub predicted_us: Option<f64>,
    /// There is no prediction, or it misses `profiled_us` by more than 25%.
    pub uncertain: bool,
    pub extrapolated: Option<String>,
    /// This says why there is no prediction, or what the prediction assumes.
    pub remark: Option<String>,
}

/// These calls have no predicted time. In a program's run, they add nothing to the total.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Unmodelled {
    pub operation: String,
    /// This is absent where no call of the operation is modelled.
    pub reason: Option<String>,
    pub calls: usize,
    pub us: Option<f64>,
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
    pub kind: FixKind,
    /// This says what to do.
    pub action: String,
    /// For attention and norms, these are the calls to make. The inputs have the names of their roles.
    pub python: Option<String>,
    /// The fix applies this many times, each time to one of each of the `changed` calls.
    pub calls: usize,
    pub changed: Vec<ChangedCall>,
    /// The time of these moves is part of `expected_us`.
    pub added_moves: usize,
    /// This is false only if the results are known to stay the same.
    pub changes_bits: bool,
    /// These are the emulated errors on made-up values, before and after.
    pub rel_l2: Option<[f64; 2]>,
    /// The fix holds only on this condition, which the profile cannot show.
    pub condition: Option<String>,
    /// The model misses the profiled time of a call that is kept by more than 25%.
    pub uncertain: bool,
    /// This says how the saving rests on no published measurement.
    pub extrapolated: Option<String>,
    pub saving_us: f64,
    pub saving_share: f64,
}

/// The times are those of one call, before the fix and after it. A call that goes has 0.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ChangedCall {
    #[serde(flatten)]
    pub named: NamedCalls,
    pub us: f64,
    pub expected_us: f64,
}
