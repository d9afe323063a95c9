//! The keys and results of `advise`.

use std::ops::AddAssign;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::hardware::{ComputeConfig, DType, Grid, Matmul};
use crate::record::words::joined;
use crate::record::{CallFix, Keys, OtherCall, SourceLine, TimedOperation, Times, Unmodelled};

/// The advice is uncertain where the model misses the profiled time by more than this share.
pub const MAX_MISS: f64 = 0.25;

/// A number of calls, and the µs of them all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tally {
    pub calls: usize,
    pub us: f64,
}

impl Tally {
    pub fn mean_us(self) -> f64 {
        self.us / self.calls as f64
    }

    pub fn sum(tallies: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        tallies.into_iter().for_each(|tally| all += tally);
        all
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        (self.calls, self.us) = (self.calls + other.calls, self.us + other.us);
    }
}

/// The row's own times and accuracy are those of the current config.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AdviceKeys {
    pub name: String,
    /// The op code, or the name of ttnn's function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// The first 16 lines of the profile on which the calls stand. Blank lines and repeated headers
    /// are not counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile_lines: Vec<u64>,
    /// The number of calls of this matmul.
    pub calls: usize,
    /// The mean kernel time of a call in the profile. A program's run has none.
    pub profiled_us: Option<f64>,
    /// The call's place, which only a program's run gives.
    #[serde(flatten)]
    pub place: Option<SourceLine>,
    /// The time that a program's run predicted for one call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_predicted_us: Option<f64>,
    #[serde(flatten)]
    pub case: Option<Matmul>,
    /// The name of the current config.
    pub variant: Option<String>,
    /// Where a core's circular buffers end with the current config.
    pub l1_bytes: Option<u64>,
    /// Whether the timing model covers everything that the call does.
    pub modelled: bool,
    /// Whether the timing model misses `profiled_us` by more than 25%.
    pub uncertain: bool,
    /// The case to use instead, with its own times and error, or null.
    pub suggestion: Option<Box<Suggestion>>,
    /// The time that the suggestion saves over all the calls.
    pub saving_us: f64,
    /// That saving as a share of `results.total_us`.
    pub saving_share: f64,
    /// Why there is no suggestion.
    pub reason: Option<String>,
    /// Other notes on the call or the suggestion.
    pub remarks: Vec<String>,
    /// What the suggestion depends on that the profile cannot show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

/// The matmul to use in place of a row's own.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Suggestion {
    #[serde(flatten)]
    pub case: Matmul,
    /// The name of the suggested config.
    pub variant: String,
    #[serde(flatten)]
    pub times: Times,
    /// The time of a call in the next profile: the row's `profiled_us` less the saving. The other
    /// times compare only with the row's own.
    pub expected_us: Option<f64>,
    /// The emulated error's norm over the reference's.
    pub rel_l2: Option<f64>,
    /// The emulated result's correlation with the reference.
    pub pcc: Option<f64>,
    /// Where a core's circular buffers end.
    pub l1_bytes: Option<u64>,
    /// How much of each core's L1 other tensors may hold.
    pub l1_spare_bytes: u64,
    /// How the new time rests on no published measurement of such a call.
    pub extrapolated: Option<String>,
    /// False only if the results are known to stay the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes_bits: Option<bool>,
}

impl AdviceKeys {
    /// Returns the time of a call in the profile or the run.
    pub fn call_us(&self) -> f64 {
        self.profiled_us.or(self.run_predicted_us).unwrap_or_default()
    }

    /// Returns the time that a call should take in the next profile.
    pub fn expected_us(&self) -> f64 {
        self.call_us() - self.saving_us / self.calls as f64
    }

    pub fn tally(&self) -> Tally {
        Tally { calls: self.calls, us: self.calls as f64 * self.call_us() }
    }
}

impl Keys for AdviceKeys {
    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        self.case.map(|case| (case.w_dtype, case.compute))
    }

    fn operation(&self, _: Grid) -> Option<TimedOperation> {
        self.case.map(|case| TimedOperation::Matmul(case, 1))
    }

    fn profiled_us(&self) -> Option<f64> {
        self.profiled_us
    }

    fn suggestion(&self) -> Option<&Suggestion> {
        self.suggestion.as_deref()
    }

    fn caution(&self) -> Option<String> {
        let advice = match &self.suggestion {
            Some(suggestion) => format!(
                "{}advice: {} saves {:.1}% of the time",
                if self.uncertain { "uncertain " } else { "" },
                suggestion.variant,
                100.0 * self.saving_share
            ),
            None => format!("no advice: {}", self.reason.as_ref()?),
        };
        let condition = self.condition.as_ref().filter(|_| self.suggestion.is_some());
        let condition = condition.map(|condition| format!("only if {condition}"));
        joined([advice].into_iter().chain(condition).chain(self.remarks.clone()), "; ")
    }
}

/// The totals and fixes for the chosen part of the profile.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProfileResults {
    /// Whether the times are a program's, as `run` predicted them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_program: bool,
    /// The `DEVICE ID` whose operations count.
    pub device: usize,
    /// Every `DEVICE ID` in the profile.
    pub devices: Vec<usize>,
    /// The number of calls of all operations.
    pub total_calls: usize,
    /// The kernel time of all those calls.
    pub total_us: f64,
    /// The number of calls of matmuls.
    pub matmul_calls: usize,
    /// The kernel time of those calls.
    pub matmul_us: f64,
    /// The share of `matmul_us` that is predicted within 25%. A program's run has none.
    pub predicted_share: Option<f64>,
    /// The calls and the time of each op code.
    #[cfg_attr(test, schemars(with = "std::collections::BTreeMap<String, Tally>"))]
    pub operations: IndexMap<String, Tally>,
    /// The matmuls beyond the 20,000 heaviest, which have no rows.
    pub unlisted: Tally,
    /// The share of `total_us` that is predicted within 25%. A program's run has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted_share_of_all: Option<f64>,
    /// The calls without a prediction, by operation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_modelled: Vec<Unmodelled>,
    /// The fixes other than a matmul's config, the best first. No two change the same calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixes: Vec<CallFix>,
    /// The 20,000 heaviest distinct calls other than matmuls, the heaviest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_calls: Vec<OtherCall>,
}
