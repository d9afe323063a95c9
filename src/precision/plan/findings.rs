//! What a plan's search found, as a report's `results.plan` holds it.

use serde::{Deserialize, Serialize};

use super::sensitivity::Choice;
use crate::graph::Projection;
use crate::metrics::Limits;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub budget: Limits,
    pub met: bool,
    pub chosen_trial: String,
    pub best_uniform: Option<String>,
    pub trials: Vec<Trial>,
    pub uniform_estimates: Vec<Estimate>,
    /// From the least error added for each microsecond saved to the most.
    pub ranking: Vec<RankedSaving>,
    pub sensitivity: Vec<PlannedSite>,
}

/// How one full run of a variant went.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub name: String,
    pub predicted_us: Option<f64>,
    pub within_budget: bool,
    pub rel_l2: Option<f64>,
    pub pcc: Option<f64>,
    pub gain: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Estimate {
    pub name: String,
    pub estimated_rel_l2: Option<f64>,
}

/// One matmul's move to a cheaper setting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RankedSaving {
    pub stage: String,
    pub projection: Projection,
    pub from: String,
    pub to: String,
    pub saved_us: f64,
    pub added_squared_error: f64,
    pub squared_error_per_us: f64,
    pub taken: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlannedSite {
    pub stage: String,
    pub projection: Projection,
    pub planned: String,
    pub settings: Vec<Choice>,
}
