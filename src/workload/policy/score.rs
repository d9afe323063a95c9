//! A variant's actions against the reference's, group by group.
//!
//! Errors are stated in the robot's units, but judged in the model's normalised ones. There a joint's
//! range in training is -1 to 1, so neither its unit nor the zero of its encoder counts.

use crate::metrics::{Accuracy, Limits, mean};
use crate::models::policy::ActionGroup;
pub use crate::models::policy::Robot;
use crate::record::{ActionFigures, GroupError, GroupReference, Trajectory, worst_group};
use crate::tensor::Tensor;

/// A group is judged as if its values were at least this large, an eighth of their range. One that
/// barely moves would otherwise fail on errors that no robot notices.
const LEAST_SIZE: f64 = 0.25;

/// Both sides have a `[seeds, horizon, width]` tensor for each observation.
pub struct Actions<'a> {
    pub robot: &'a Robot,
    pub reference: &'a [Tensor],
}

/// One group's values in each action chunk, by observation and then by seed.
struct GroupValues {
    normalised: Vec<Vec<f32>>,
    in_units: Vec<Vec<f64>>,
}

impl GroupValues {
    fn of(group: &ActionGroup, observations: &[Tensor]) -> Self {
        let cut = |own: &Tensor| -> Vec<_> {
            (0..own.batch()).map(|seed| group.cut(own.matrix(seed), own.cols())).collect()
        };
        let normalised: Vec<_> = observations.iter().flat_map(cut).collect();
        Self { in_units: normalised.iter().map(|cut| group.in_units(cut)).collect(), normalised }
    }

    /// Returns the normalised values that reach the robot.
    fn live(&self, group: &ActionGroup) -> Vec<f32> {
        let all = self.normalised.iter().flat_map(|chunk| chunk.iter().zip(group.live()));
        all.filter_map(|(&value, is_live)| is_live.then_some(value)).collect()
    }

    fn trajectory(&self, group: &ActionGroup) -> Trajectory {
        let (first, width) =
            (self.in_units.first().map_or(&[][..], |own| own), group.columns.len());
        // Seven digits are all that the model gives, and they keep the report short.
        let short = |value: &f64| format!("{value:.6e}").parse().ok().filter(|_| value.is_finite());
        (0..width)
            .map(|column| first.iter().skip(column).step_by(width).map(short).collect())
            .collect()
    }

    /// Returns the root of the mean variance between the seeds of one observation.
    fn spread(&self, seeds: usize) -> Option<f64> {
        let of_observation = |chunks: &[Vec<f64>]| -> Vec<f64> {
            let variance = |place: usize| {
                let values = || chunks.iter().map(|chunk| chunk[place]);
                let mean = values().sum::<f64>() / seeds as f64;
                values().map(|value| (value - mean).powi(2)).sum::<f64>() / (seeds - 1) as f64
            };
            (0..chunks[0].len()).map(variance).collect()
        };
        let observations = self.in_units.chunks(seeds.max(1)).filter(|_| seeds > 1);
        mean(observations.flat_map(of_observation)).map(f64::sqrt)
    }
}

/// Returns the root of the mean squared distance from `centre`.
fn size_about(values: &[f32], centre: f64) -> f64 {
    mean(values.iter().map(|&value| (f64::from(value) - centre).powi(2))).unwrap_or(0.0).sqrt()
}

/// `pcc` and `gain` say nothing of a group that stays within [`LEAST_SIZE`], so it has neither.
fn judged(own: &[f32], wanted: &[f32]) -> Accuracy {
    let plain = Accuracy::of(own, wanted, 1);
    let size = size_about(wanted, 0.0);
    let centre = mean(wanted.iter().map(|&value| value.into())).unwrap_or(0.0);
    let errors = own.iter().zip(wanted).map(|(&own, &wanted)| f64::from(own) - f64::from(wanted));
    let squares = errors.filter(|error| error.is_finite()).map(|error| error * error);
    let rel_l2 = mean(squares).map(|square| square.sqrt() / size.max(LEAST_SIZE));
    Accuracy {
        pcc: plain.pcc.filter(|_| size_about(wanted, centre) >= LEAST_SIZE),
        gain: plain.gain.filter(|_| size >= LEAST_SIZE),
        rel_l2,
        rel_l2_noise: plain.rel_l2_noise.map(|noise| noise * size / size.max(LEAST_SIZE)),
        worst_at: None,
        ..plain
    }
}

impl Actions<'_> {
    fn seeds(&self) -> usize {
        self.reference.first().map_or(0, Tensor::batch)
    }

    pub fn figures(&self) -> ActionFigures {
        let describe = |group: &ActionGroup| GroupReference {
            name: group.name.clone(),
            first_dimension: group.columns.start,
            dimensions: group.columns.len(),
            steps: group.steps,
            relative: group.is_relative,
            trajectory: GroupValues::of(group, self.reference).trajectory(group),
        };
        ActionFigures {
            embodiment_id: self.robot.embodiment,
            embodiment_tag: self.robot.tag.clone(),
            in_robot_units: self.robot.has_units,
            observations: self.reference.len(),
            seeds: self.seeds(),
            groups: self.robot.groups.iter().map(describe).collect(),
        }
    }

    pub fn errors(&self, variant: &[Tensor]) -> Vec<GroupError> {
        self.robot.groups.iter().map(|group| self.error_in(group, variant)).collect()
    }

    fn error_in(&self, group: &ActionGroup, variant: &[Tensor]) -> GroupError {
        let [own, wanted] = [variant, self.reference].map(|side| GroupValues::of(group, side));
        let pairs = own.in_units.iter().flatten().zip(wanted.in_units.iter().flatten());
        let errors = pairs.map(|(own, wanted)| (own - wanted).abs()).enumerate();
        let errors = errors.filter(|(_, error)| error.is_finite());
        let worst = errors.clone().max_by(|a, b| a.1.total_cmp(&b.1));
        let width = group.columns.len();
        let chunk = group.steps * width;
        let position =
            |(place, _): (usize, f64)| [place % chunk / width, group.columns.start + place % width];
        GroupError {
            name: group.name.clone(),
            worst_error: worst.map(|(_, error)| error),
            typical_error: mean(errors.map(|(_, error)| error * error)).map(f64::sqrt),
            seed_spread: wanted.spread(self.seeds()),
            worst_observation: worst.map(|(place, _)| place / chunk / self.seeds()),
            accuracy: Accuracy {
                worst_at: worst.map(position),
                ..judged(&own.live(group), &wanted.live(group))
            },
            trajectory: own.trajectory(group),
        }
    }

    /// Returns a factor for each value of one `[horizon, width]` chunk. With it, the chunk's squared
    /// errors add up to the sum of the groups' squared `rel_l2`, if none is clipped. Padding has 0.
    pub fn weights(&self) -> Tensor {
        let Some(first) = self.reference.first() else { return Tensor::zeros([0, 0]) };
        let mut weights = Tensor::zeros([first.rows(), first.cols()]);
        for group in &self.robot.groups {
            let size = size_about(&GroupValues::of(group, self.reference).live(group), 0.0);
            let count = group.live().filter(|&is_live| is_live).count() as f64;
            let weight = 1.0 / (size.max(LEAST_SIZE) * count.sqrt());
            let rows = weights.data_mut().chunks_mut(first.cols());
            let places = rows.flat_map(|row| &mut row[group.columns.clone()]).zip(group.live());
            places.filter(|place| place.1).for_each(|(place, _)| *place = weight as f32);
        }
        weights
    }
}

/// Returns the worst that any group has of each figure, which is the row's accuracy.
pub fn worst_of(groups: &[GroupError]) -> Accuracy {
    let all = || groups.iter().map(|group| &group.accuracy);
    let off = |gain: &f64| (gain - 1.0).abs();
    Accuracy {
        pcc: all().filter_map(|own| own.pcc).min_by(f64::total_cmp),
        gain: all().filter_map(|own| own.gain).max_by(|a, b| off(a).total_cmp(&off(b))),
        max_abs: all().filter_map(|own| own.max_abs).max_by(f64::total_cmp),
        non_finite: Some(all().filter_map(|own| own.non_finite).sum()),
        ..worst_group(groups).map(|group| group.accuracy.clone()).unwrap_or_default()
    }
}

/// Says why the gate fails a variant, in the group that is furthest past it.
pub fn failure(groups: &[GroupError], gate: &Limits) -> Option<String> {
    let failed = groups.iter().filter_map(|own| Some((own, gate.failure(&own.accuracy, &[])?)));
    let load = |group: &GroupError| gate.load(&group.accuracy.figures());
    let (group, reason) = failed.max_by(|a, b| load(a.0).total_cmp(&load(b.0)))?;
    Some(format!("in the action group {}, {reason}", group.name))
}
