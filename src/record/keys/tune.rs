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
    /// Where the config comes from: the `search`, ttnn's `auto`, or `original` for a candidate of
    /// `prefill-matmul`.
    pub role: Role,
    /// The error that the emulator gave during the search.
    pub emulated_rel_l2: Option<f64>,
    /// Marks the nearest case of a shape in which none met the budget.
    pub closest: bool,
    /// Marks a rival from outside `--families`, which cannot win.
    pub baseline: bool,
    /// Where the activations started, if the case needs them moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub a_moved_from: Option<Placement>,
    /// The predicted time of that move, which the row's own times leave out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversion_us: Option<f64>,
}

/// A winner is this many times as fast as its best `ok` rivals. Other rows hold nulls.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Speedups {
    /// Whether `tune` chose the case for its shape.
    pub winner: bool,
    /// How many times as fast the winner is as the best `ok` case with ttnn's own config.
    pub speedup_over_auto: Option<f64>,
    /// How many times as fast the winner is as the best `ok` candidate of `prefill-matmul`,
    /// including `auto`.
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
    /// The name of the config.
    pub variant: String,
    /// The predicted time, including any move of the activations.
    pub predicted_us: f64,
    pub rel_l2: f64,
    pub pcc: Option<f64>,
    /// Whether the case meets the limits on the error.
    pub within_budget: bool,
}
