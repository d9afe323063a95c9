//! What a report of a whole robot policy says of its actions.

use serde::{Deserialize, Serialize};

use crate::metrics::Accuracy;

/// It holds each dimension's value at each step, for the first observation and the first seed.
pub type Trajectory = Vec<Vec<Option<f64>>>;

/// A variant's error in one action group, over all observations and seeds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GroupError {
    pub name: String,
    /// This is the largest error, in the robot's units if the checkpoint has statistics.
    pub worst_error: Option<f64>,
    /// This is the root of the mean squared error, in the same units.
    pub typical_error: Option<f64>,
    /// This is the reference's standard deviation between seeds, in the same units. It is null with
    /// one seed.
    pub seed_spread: Option<f64>,
    /// The worst error arose in this observation, counted from 0.
    pub worst_observation: Option<usize>,
    /// These figures are in the model's normalised units.
    #[serde(flatten)]
    pub accuracy: Accuracy,
    pub trajectory: Trajectory,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ActionFigures {
    pub embodiment_id: usize,
    pub embodiment_tag: Option<String>,
    /// This is false if the checkpoint has no statistics, so that all is in normalised units.
    pub in_robot_units: bool,
    pub observations: usize,
    pub seeds: usize,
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
    /// The group is `dimensions` columns of the model's actions from this one, in the first `steps` rows.
    pub first_dimension: usize,
    pub dimensions: usize,
    pub steps: usize,
    /// This says whether its actions are offsets from the robot's state.
    pub relative: bool,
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
