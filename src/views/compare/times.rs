//! The rule for times, which judges each case against the noise of all, and judges their mean.

use std::collections::HashMap;

use super::change::{Change, Difference, percent};
use super::noise::{Noise, Ratio};
use super::rule::{Pair, Rule, gravest, in_common};
use crate::groups::grouped;
use crate::metrics::Samples;
use crate::record::{Keys, Row, Times};

/// Many cases pass the threshold by chance. Those within this share of the limit are not listed.
const ORDINARY: f64 = 2.0 / 3.0;

const PREDICTED: &str = "predicted";

/// This is one time of a case, or of one of its stages, in both runs.
struct TimePair {
    part: String,
    kind: &'static str,
    old: f64,
    new: f64,
    ratio: Ratio,
}

impl TimePair {
    /// Eager times are noisier than traced ones, and a block's than a whole DiT's.
    fn family(&self) -> (&'static str, bool) {
        (self.kind, self.part.is_empty())
    }
}

/// This is the geometric mean of the cases' ratios. Its figures are logarithms.
pub struct MeanChange {
    pub change: f64,
    pub is_slower: bool,
    /// The first case's noise stands for all in the summary.
    pub(super) noise: Noise,
}

/// Returns each case's difference, and their mean. A case's outer `None` means that the two runs
/// have no time of one kind for it, and its inner `None` that nothing changed.
pub fn judge(
    rule: &Rule,
    cases: &[(&Row, &Row)],
    measured: bool,
) -> (Vec<Option<Option<Difference>>>, Option<MeanChange>) {
    let of_case = |&(old, new): &(&Row, &Row)| {
        if rule.accuracy_only || !old.has_run() || !new.has_run() {
            return Vec::new();
        }
        if let Some((old, new)) = old.keys.profiled_us().zip(new.keys.profiled_us()) {
            let ratio = Ratio { change: new.ln() - old.ln(), sampling: 0.0 };
            let timing = TimePair { part: String::new(), kind: "profiled", old, new, ratio };
            return Vec::from_iter((old > 0.0 && new > 0.0).then_some(timing));
        }
        let of_part =
            |part: &str, old: &_, new: &_| Vec::from_iter(timing(part, old, new, measured));
        in_common(old, new, |row| &row.times, |row| row.keys.stage_times(), of_part)
    };
    let cases: Vec<Vec<TimePair>> = cases.iter().map(of_case).collect();
    let (judged, threshold) = (cases.iter().map(Vec::len).sum(), rule.time_threshold);
    let mut noises = HashMap::new();
    for family in grouped(cases.iter().flatten(), |timing| timing.family()) {
        let ratios: Vec<Ratio> = family.iter().map(|timing| timing.ratio).collect();
        let is_exact = family[0].kind == PREDICTED;
        let noise = if is_exact { Noise::default() } else { Noise::of(&ratios, judged, threshold) };
        noises.insert(family[0].family(), noise);
    }
    let noise = |timing: &TimePair| noises[&timing.family()];

    let of_timings = |timings: &Vec<TimePair>| {
        let differences = timings.iter().filter_map(|one| difference(one, noise(one), threshold));
        (!timings.is_empty()).then(|| gravest(differences))
    };
    let wholes: Vec<&TimePair> = cases.iter().filter_map(|timings| timings.first()).collect();
    let mean = wholes.first().map(|first| {
        let count = wholes.len() as f64;
        let change = wholes.iter().map(|timing| timing.ratio.change).sum::<f64>() / count;
        let limit =
            wholes.iter().map(|timing| noise(timing).lone_limit).fold(0.0, f64::hypot) / count;
        let is_slower = change > limit.max(threshold.ln_1p()) + 1e-12;
        MeanChange { change, is_slower, noise: noise(first) }
    });
    (cases.iter().map(of_timings).collect(), mean)
}

/// Like is set against like: traced times if both sides have them, else eager ones.
fn timing(part: &str, old: &Times, new: &Times, measured: bool) -> Option<TimePair> {
    let of_kind = |kind, time: fn(&Times) -> (Option<f64>, Option<&Samples>)| {
        let side = |times| {
            let (us, samples) = time(times);
            let error = samples.map(|all| all.spread_us / (all.us.len().max(1) as f64).sqrt());
            us.filter(|&us| us > 0.0).map(|us| (us, error.unwrap_or_default() / us))
        };
        let ((old, old_error), (new, new_error)) = (side(old)?, side(new)?);
        let ratio = Ratio { change: new.ln() - old.ln(), sampling: old_error.hypot(new_error) };
        Some(TimePair { part: part.into(), kind, old, new, ratio })
    };
    if !measured {
        return of_kind(PREDICTED, |times| (times.predicted_us, None));
    }
    of_kind("trace", |times| (times.trace_us, times.trace_samples.as_ref()))
        .or_else(|| of_kind("eager", |times| (times.eager_us, times.eager_samples.as_ref())))
}

fn difference(timing: &TimePair, noise: Noise, threshold: f64) -> Option<Difference> {
    let &TimePair { ref part, kind, old, new, ratio } = timing;
    if (ratio.change - noise.drift).abs() < ORDINARY * noise.limit {
        return None;
    }
    let furthest = noise.drift + noise.limit_for(ratio).copysign(ratio.change);
    let noise = old * furthest.exp_m1().abs();
    let pair = Pair { name: format!("{part}{kind} µs"), old, new, noise };
    pair.judge(threshold, [Change::Slower, Change::UnclearTime, Change::Faster], 2)
}

impl std::fmt::Display for MeanChange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "mean time {}", percent(self.change.exp()))?;
        let Noise { deviation, limit, .. } = self.noise;
        if deviation > 1e-6 {
            let (deviation, limit) = (100.0 * deviation, percent(limit.exp()));
            write!(
                formatter,
                "; with noise of {deviation:.1}%, chance may take a case to {limit}"
            )?;
        }
        Ok(())
    }
}
