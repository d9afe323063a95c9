//! A group of a robot's actions, and the map from the model's values to the robot's units. It follows
//! the policy's own post-processing.

use std::ops::Range;

/// A pose is a position, and then the first two rows of a rotation matrix.
pub const POSE_WIDTH: usize = 9;

#[derive(Debug, Clone, Default)]
pub struct ActionGroup {
    pub name: String,
    pub columns: Range<usize>,
    /// The policy drops any later steps.
    pub steps: usize,
    /// Its actions are offsets from the robot's state, which adds nothing to an error.
    pub is_relative: bool,
    pub(super) is_pose: bool,
    pub(super) clips: bool,
    /// What a value of 1 adds, and what 0 stands for, at each step and column.
    pub(super) map: Vec<(f64, f64)>,
}

impl ActionGroup {
    pub(super) fn normalised(name: &str, columns: Range<usize>, steps: usize) -> Self {
        let map = vec![(1.0, 0.0); steps * columns.len()];
        Self { name: name.into(), columns, steps, map, ..Self::default() }
    }

    /// Returns the group's `[steps, columns]` of one action chunk, clipped as the policy clips them.
    pub fn cut(&self, actions: &[f32], width: usize) -> Vec<f32> {
        let rows = actions.chunks(width).take(self.steps);
        let clip = |&value: &f32| match self.clips && value.is_finite() {
            true => value.clamp(-1.0, 1.0),
            false => value,
        };
        rows.flat_map(|row| &row[self.columns.clone()]).map(clip).collect()
    }

    /// Says which values reach the robot. A joint that never moved in training ignores the model.
    pub fn live(&self) -> impl Iterator<Item = bool> {
        self.map.iter().map(|&(scale, _)| scale != 0.0)
    }

    /// Takes what [`Self::cut`] returns.
    pub fn in_units(&self, cut: &[f32]) -> Vec<f64> {
        let scaled = |(&value, (scale, offset))| f64::from(value) * scale + offset;
        let mut values: Vec<f64> = cut.iter().zip(self.map.iter().copied()).map(scaled).collect();
        if self.is_pose {
            values.chunks_mut(POSE_WIDTH).for_each(|pose| make_orthonormal(&mut pose[3..]));
        }
        values
    }
}

fn make_orthonormal(rows: &mut [f64]) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let make_unit = |row: &mut [f64]| {
        let length = dot(row, row).sqrt().max(f64::MIN_POSITIVE);
        row.iter_mut().for_each(|value| *value /= length);
    };
    let (first, second) = rows.split_at_mut(3);
    make_unit(first);
    let along = dot(first, second);
    second.iter_mut().zip(&*first).for_each(|(value, unit)| *value -= along * unit);
    make_unit(second);
}
