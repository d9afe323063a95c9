//! What a report of a whole robot policy says of its actions.

use serde::{Deserialize, Serialize};

use crate::metrics::Accuracy;

/// Each dimension's value at each step, for the first observation and the first seed.
pub type Trajectory = Vec<Vec<Option<f64>>>;

/// A variant's error in one action group, over all observations and seeds. The gate judges
/// `rel_l2`, `pcc` and `gain`, which are in the model's normalised units.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GroupError {
    /// The action group, or `all` if the checkpoint has no statistics.
    pub name: String,
    /// The largest error, in the robot's units if the checkpoint has statistics.
    /// `worst_observation` and `worst_at` (step and dimension) say where it is.
    pub worst_error: Option<f64>,
    /// The root of the mean squared error, in the same units as `worst_error`.
    pub typical_error: Option<f64>,
    /// The standard deviation of the reference's own actions between seeds, or null with one seed.
    /// An error far below it is harmless.
    pub seed_spread: Option<f64>,
    /// The observation with the largest error, counted from 0.
    pub worst_observation: Option<usize>,
    /// The figures that the gate judges, in the model's normalised units.
    #[serde(flatten)]
    pub accuracy: Accuracy,
    /// The variant's actions for the first observation and seed.
    pub trajectory: Trajectory,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ActionFigures {
    /// The number of the robot whose encoders and decoder ran.
    pub embodiment_id: usize,
    /// That robot's name, if the checkpoint gives one.
    pub embodiment_tag: Option<String>,
    /// False if the checkpoint has no statistics, so that all figures are in normalised units.
    pub in_robot_units: bool,
    /// The number of observations that ran.
    pub observations: usize,
    /// The number of noise seeds that each observation ran on.
    pub seeds: usize,
    /// The action groups, with the reference's own actions.
    pub groups: Vec<GroupReference>,
}

impl ActionFigures {
    pub fn units(&self) -> &'static str {
        if self.in_robot_units { "the robot's units" } else { "the model's normalised units" }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GroupReference {
    pub name: String,
    /// The group's first column in the model's actions.
    pub first_dimension: usize,
    /// The number of columns in the group.
    pub dimensions: usize,
    /// The number of steps that count, from the first.
    pub steps: usize,
    /// Whether the group's actions are offsets from the robot's state.
    pub relative: bool,
    /// The reference's actions for the first observation and seed.
    pub trajectory: Trajectory,
}

/// Returns the group that the gate finds least accurate.
pub fn worst_group(groups: &[GroupError]) -> Option<&GroupError> {
    let error = |group: &GroupError| match group.accuracy.non_finite {
        Some(1..) => f64::INFINITY,
        _ => group.accuracy.rel_l2.unwrap_or(0.0),
    };
    groups.iter().max_by(|a, b| error(a).total_cmp(&error(b)))
}
