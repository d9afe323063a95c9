//! When a difference between two results of one case counts.

use std::collections::HashMap;

use super::change::{Change, Difference, percent};
use crate::metrics::Accuracy;
use crate::record::{Keys, Row, Status};
use crate::views::pcc_error;

/// A change in error must exceed this many standard errors of sampling noise.
const STANDARD_ERRORS: f64 = 3.0;
/// Errors closer than this differ only by the host's own f32 rounding.
const NEGLIGIBLE_ERROR: f64 = 1e-6;
/// The Python matmul script rounds PCC to this step.
const PCC_STEP: f64 = 1e-5;

#[derive(Debug, Clone, Copy)]
pub struct Rule {
    /// Both thresholds are shares of the old value.
    pub time_threshold: f64,
    pub error_threshold: f64,
    pub accuracy_only: bool,
}

/// A pair is one figure in both runs. Lower is better.
pub(super) struct Pair {
    pub name: String,
    pub old: f64,
    pub new: f64,
    /// Chance alone may put them this far apart.
    pub noise: f64,
}

impl Rule {
    /// These are the thresholds where the user gives none.
    pub const TIME_PERCENT: f64 = 5.0;
    pub const ERROR_PERCENT: f64 = 10.0;

    pub fn in_percent(time: f64, error: f64, accuracy_only: bool) -> Self {
        Self { time_threshold: time / 100.0, error_threshold: error / 100.0, accuracy_only }
    }

    /// Returns `None` if either row was not scored.
    pub fn error_difference(&self, old: &Row, new: &Row) -> Option<Option<Difference>> {
        let mut pairs = loss_pairs(old, new);
        pairs.extend(in_common(old, new, |row| &row.accuracy, scored_parts, error_pairs));
        let changes = [Change::LessAccurate, Change::UnclearError, Change::MoreAccurate];
        let judge = |pair: &Pair| pair.judge(self.error_threshold, changes, 6);
        (!pairs.is_empty()).then(|| gravest(pairs.iter().filter_map(judge)))
    }
}

/// One action group may get worse while the worst stays as it was.
fn scored_parts(row: &Row) -> Vec<(String, Accuracy)> {
    let groups = row.keys.action_groups().iter();
    let groups = groups.map(|own| (format!("action group {}", own.name), own.accuracy.clone()));
    groups.chain(row.keys.taps()).collect()
}

pub(super) fn status_change(old: &Row, new: &Row) -> Option<(Change, String)> {
    // The Python scripts have no gate, and an unscored case passes any.
    let is_gated = |row: &Row| row.status != Status::Ok || row.accuracy.non_finite.is_some();
    let severity = |row: &Row| match row.status {
        Status::Ok => 0,
        Status::Inaccurate => u8::from(is_gated(old) && is_gated(new)),
        Status::Illegal => 2,
        Status::Error | Status::Hang | Status::Crash => 3,
    };
    let change = match (severity(old), severity(new)) {
        (was, now) if now > was => Change::NewlyFailing,
        (1.., 0) => Change::Fixed,
        _ => return None,
    };
    let reason = new.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    Some((change, format!("{} -> {}{reason}", old.status, new.status)))
}

/// Pairs up the figures of two rows as wholes, and of the named parts that both have.
pub(super) fn in_common<T, P>(
    old: &Row,
    new: &Row,
    whole: fn(&Row) -> &T,
    parts: fn(&Row) -> Vec<(String, T)>,
    pairs_of: impl Fn(&str, &T, &T) -> Vec<P>,
) -> Vec<P> {
    let (old_parts, new_parts) = (parts(old), HashMap::<_, _>::from_iter(parts(new)));
    // Runs of different DiT blocks share an id, but their totals mean different things.
    let is_alike = old.shape == new.shape || old_parts.is_empty();
    let mut pairs = if is_alike { pairs_of("", whole(old), whole(new)) } else { Vec::new() };
    for (name, old) in &old_parts {
        if let Some(new) = new_parts.get(name) {
            pairs.extend(pairs_of(&format!("{name} "), old, new));
        }
    }
    pairs
}

/// A loss is exact for its input, so chance plays no part in it.
fn loss_pairs(old: &Row, new: &Row) -> Vec<Pair> {
    let is_alike = old.shape == new.shape || new.keys.source_line().is_some();
    let earlier = HashMap::<_, _>::from_iter(old.keys.losses());
    let pair = |(name, now): (String, f64)| {
        let was = *earlier.get(&name).filter(|_| is_alike)?;
        Some(Pair::of_errors(name, was, now, 0.0))
    };
    new.keys.losses().into_iter().filter_map(pair).collect()
}

fn error_pairs(part: &str, old: &Accuracy, new: &Accuracy) -> Vec<Pair> {
    let relative_noise = |side: &Accuracy| Some(side.rel_l2_noise? / side.rel_l2?.max(1e-30));
    // A side that records no noise is given the other's.
    let (old_share, new_share) = (relative_noise(old), relative_noise(new));
    let shares = [old_share.or(new_share), new_share.or(old_share)].map(Option::unwrap_or_default);
    let pair = |name: &str, old: f64, new: f64, rounding: f64| {
        let sampling = STANDARD_ERRORS * (old * shares[0]).hypot(new * shares[1]);
        Pair::of_errors(format!("{part}{name}"), old, new, sampling + rounding)
    };

    // The Python scripts' PCC is a number only if every value is.
    let non_finite = |side: &Accuracy| side.non_finite.or(side.pcc.map(|_| 0));
    let mut pairs = Vec::new();
    if let Some((was, now)) =
        non_finite(old).zip(non_finite(new)).filter(|&(a, b)| (a == 0) != (b == 0))
    {
        let name = format!("{part}non_finite");
        pairs.push(Pair { name, old: was as f64, new: now as f64, noise: 0.0 });
    }
    if let Some((was, now)) = old.rel_l2.zip(new.rel_l2) {
        pairs.push(pair("rel_l2", was, now, 0.0));
    } else if let (None, Some((was, now))) = (old.pcc.and(new.pcc), old.max_abs.zip(new.max_abs)) {
        pairs.push(pair("max_abs", was, now, 0.0));
    }
    if let Some((was, now)) = old.pcc.zip(new.pcc) {
        // Each rounded PCC is moved towards the other by as much as its rounding may hide.
        let slack = rounding_slack(old) + rounding_slack(new);
        let (low, high) = (was.min(now), was.max(now));
        let surely = pcc_error((low + slack).min(high)) - pcc_error(high);
        let hidden = pcc_error(low) - pcc_error(high) - surely;
        // No new measurement can sharpen an old rounded figure, so that is no change at all.
        let now = if surely < NEGLIGIBLE_ERROR { was } else { now };
        pairs.push(pair("error from pcc", pcc_error(was), pcc_error(now), hidden));
    }
    pairs
}

fn rounding_slack(side: &Accuracy) -> f64 {
    let is_on_a_step = |pcc: f64| ((pcc / PCC_STEP).round() * PCC_STEP - pcc).abs() < 1e-12;
    if side.rel_l2.is_none() && side.pcc.is_some_and(is_on_a_step) { PCC_STEP / 2.0 } else { 0.0 }
}

/// Returns the gravest of a case's differences, and the first among equals.
pub(super) fn gravest(differences: impl Iterator<Item = Difference>) -> Option<Difference> {
    differences.min_by_key(|difference| difference.change)
}

impl Pair {
    fn of_errors(name: String, old: f64, new: f64, noise: f64) -> Self {
        let is_negligible = (new - old).abs() < NEGLIGIBLE_ERROR;
        Self { name, old, new: if is_negligible { old } else { new }, noise }
    }

    pub fn judge(
        &self,
        threshold: f64,
        [worse, unclear, better]: [Change; 3],
        decimals: usize,
    ) -> Option<Difference> {
        let &Self { ref name, old, new, noise } = self;
        let gap = (new - old).abs();
        let change = match () {
            // The margin keeps a change of exactly the threshold from counting by rounding.
            () if gap <= (threshold + 1e-12) * old => return None,
            () if gap <= noise => unclear,
            () if new > old => worse,
            () => better,
        };
        let mut detail = format!("{name} {old:.decimals$} -> {new:.decimals$}");
        if old > 0.0 {
            detail += &format!(" ({})", percent(new / old));
        }
        if change == unclear {
            detail += &format!(", within the noise of {noise:.decimals$}");
        }
        Some(Difference { change, detail, ratio: new / old })
    }
}
