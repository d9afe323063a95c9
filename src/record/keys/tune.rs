//! What `tune` adds to a matmul's keys, and its results.

use serde::{Deserialize, Serialize};

use super::MatmulKeys;
use crate::hardware::{Matmul, Placement};
use crate::named_enum;
use crate::record::{Report, Row, Status};

named_enum! {
    /// The role says where a row's config comes from.
    pub enum Role as "role" {
        Search = "search",
        Auto = "auto",
        /// The config is one of the candidates of `prefill-matmul`.
        Original = "original",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TuneKeys {
    pub role: Role,
    pub emulated_rel_l2: Option<f64>,
    /// No case of the shape met the budget, and this one came closest.
    pub closest: bool,
    /// The case's family was not searched, so it is there for comparison only.
    pub baseline: bool,
    /// The case needs its activations moved from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub a_moved_from: Option<Placement>,
    /// That move takes this predicted time, which the row's own times leave out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversion_us: Option<f64>,
}

/// A winner is this many times as fast as its best `ok` rivals. Other rows hold nulls.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Speedups {
    pub winner: bool,
    pub speedup_over_auto: Option<f64>,
    /// The rivals are the candidates of `prefill-matmul`, which include `auto`.
    pub speedup_over_original: Option<f64>,
}

impl Speedups {
    pub fn of(
        report: &Report<MatmulKeys>,
        shape: &[&Row<MatmulKeys>],
        winner: &Row<MatmulKeys>,
    ) -> Self {
        let over = |roles: &[Role]| {
            let rivals = shape.iter().copied().filter(|row| {
                let has_role =
                    row.keys.tune.as_ref().is_some_and(|tune| roles.contains(&tune.role));
                row.status == Status::Ok && has_role
            });
            Some(report.total_us(report.fastest(rivals)?)? / report.total_us(winner)?)
        };
        Self {
            winner: true,
            speedup_over_auto: over(&[Role::Auto]),
            speedup_over_original: over(&[Role::Auto, Role::Original]),
        }
    }
}

/// The points come fastest first, and each is more accurate than all before it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Frontier {
    pub frontier: Vec<FrontierPoint>,
}

/// A point's figures are the timing model's and the emulator's, on every backend.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FrontierPoint {
    #[serde(flatten)]
    pub case: Matmul,
    pub variant: String,
    /// The time includes any move of the activations.
    pub predicted_us: f64,
    pub rel_l2: f64,
    pub pcc: Option<f64>,
    pub within_budget: bool,
}
