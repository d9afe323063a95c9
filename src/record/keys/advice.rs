//! The keys and results of `advise`.

use std::ops::AddAssign;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::hardware::{ComputeConfig, DType, Grid, Matmul};
use crate::record::{CallFix, Keys, OtherCall, SourceLine, TimedOperation, Times, Unmodelled};

/// The advice is uncertain where the model misses the profiled time by more than this share.
pub const MAX_MISS: f64 = 0.25;

/// A tally is a number of calls and the time of them all.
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
    /// This is the op code, or the name of ttnn's function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// These are the first lines of the profile on which the calls stand.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile_lines: Vec<u64>,
    pub calls: usize,
    /// This is the mean kernel time of a call in the profile. A program's run has none.
    pub profiled_us: Option<f64>,
    /// A program's run gives the call's place, and the time that it predicted for it.
    #[serde(flatten)]
    pub place: Option<SourceLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_predicted_us: Option<f64>,
    #[serde(flatten)]
    pub case: Option<Matmul>,
    pub variant: Option<String>,
    pub l1_bytes: Option<u64>,
    /// The model covers everything that the call does.
    pub modelled: bool,
    /// The model misses `profiled_us` by more than 25%.
    pub uncertain: bool,
    pub suggestion: Option<Box<Suggestion>>,
    /// The suggestion saves this much over all the calls.
    pub saving_us: f64,
    /// This is the saving over the time of the whole profile.
    pub saving_share: f64,
    /// This says why there is no suggestion.
    pub reason: Option<String>,
    pub remarks: Vec<String>,
    /// A suggestion holds only on this condition, which the profile cannot show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Suggestion {
    #[serde(flatten)]
    pub case: Matmul,
    pub variant: String,
    #[serde(flatten)]
    pub times: Times,
    /// This is the row's `profiled_us` less the saving. The other times compare only with the row's own.
    pub expected_us: Option<f64>,
    pub rel_l2: Option<f64>,
    pub pcc: Option<f64>,
    pub l1_bytes: Option<u64>,
    /// Other tensors may hold this much of each core's L1.
    pub l1_spare_bytes: u64,
    pub extrapolated: Option<String>,
    /// This is false only if the results are known to stay the same.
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
        let condition = self
            .suggestion
            .as_ref()
            .and(self.condition.as_ref())
            .map(|own| format!("only if {own}"));
        Some([vec![advice], Vec::from_iter(condition), self.remarks.clone()].concat().join("; "))
    }
}

/// These describe the part of the profile that was chosen.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProfileResults {
    /// The times are a program's, as `run` predicted them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_program: bool,
    pub device: usize,
    pub devices: Vec<usize>,
    pub total_calls: usize,
    pub total_us: f64,
    pub matmul_calls: usize,
    pub matmul_us: f64,
    /// The model comes within 25% for this share of `matmul_us`.
    pub predicted_share: Option<f64>,
    /// Each op code has a tally.
    #[cfg_attr(test, schemars(with = "std::collections::BTreeMap<String, Tally>"))]
    pub operations: IndexMap<String, Tally>,
    /// These are the lightest matmuls, in a profile with too many for each to have a row.
    pub unlisted: Tally,
    /// The model comes within 25% for this share of `total_us`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted_share_of_all: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_modelled: Vec<Unmodelled>,
    /// These are the fixes other than a matmul's config, the best first. No two change the same calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixes: Vec<CallFix>,
    /// These are the distinct calls other than matmuls, the heaviest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_calls: Vec<OtherCall>,
}
