//! What a plan's search found, as a report's `results.plan` holds it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::metrics::Limits;
use crate::precision::Setting;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub budget: Limits,
    pub met: bool,
    pub chosen_trial: String,
    pub best_uniform: Option<String>,
    /// This one is faster by under 1% of the predicted time, and less accurate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_over: Option<String>,
    pub trials: Vec<Trial>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_out: Option<HeldOut>,
    /// The squared errors below are KL divergences if this is set, and else squares of `rel_l2`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ranked_by_kl: bool,
    pub uniform_estimates: Vec<Estimate>,
    /// From the least error added for each microsecond saved to the most.
    pub ranking: Vec<RankedSaving>,
    pub sensitivity: Vec<PlannedSite>,
    /// The share of the plan's squared error that each part of the model adds.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub error_by_part: IndexMap<String, f64>,
}

/// How one full run of a variant went.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub name: String,
    pub predicted_us: Option<f64>,
    pub within_budget: bool,
    pub rel_l2: Option<f64>,
    pub pcc: Option<f64>,
    pub gain: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top1_agreement: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perplexity: Option<f64>,
    /// This says why it is not within the budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// These runs are on an input whose sensitivities were not measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldOut {
    /// This names the input and its size.
    pub input: String,
    pub reference_perplexity: Option<f64>,
    /// There is one for each of the report's rows.
    pub trials: Vec<Trial>,
    /// These met the budget on the planned input, and missed it here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Trial>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub name: String,
    pub estimated_rel_l2: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_kl: Option<f64>,
}

/// One matmul's move to a cheaper setting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RankedSaving {
    pub stage: String,
    pub projection: String,
    pub from: String,
    pub to: String,
    pub saved_us: f64,
    pub added_squared_error: f64,
    pub squared_error_per_us: f64,
    pub taken: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlannedSite {
    pub stage: String,
    pub projection: String,
    pub planned: String,
    pub settings: Vec<Choice>,
}

/// One way to run a matmul.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    #[serde(flatten)]
    pub setting: Setting,
    /// Its share of the timed part, which is zero for a hoisted matmul.
    pub predicted_us: f64,
    /// What it adds to the final output's KL divergence, or to the square of its `rel_l2`.
    pub squared_error: f64,
}
