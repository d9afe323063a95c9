//! What changed between two reports. `docs/report.md` gives the rule.

mod change;
mod context;
mod noise;
mod pairing;
mod print;
mod program;
mod remeasure;
mod rule;
pub mod times;
mod winners;

use std::collections::HashSet;

use anyhow::{Result, ensure};

use self::change::{CaseChange, Change, Difference};
pub use self::rule::Rule;
use crate::record::{Kind, Report, Row};

pub struct Comparison<'a> {
    old: &'a Report,
    new: &'a Report,
    rule: Rule,
    /// These are the cases in both reports, old then new.
    common: Vec<(&'a Row, &'a Row)>,
    /// This many of them have a time, and an error, on both sides.
    timed: usize,
    scored: usize,
    mean: Option<times::MeanChange>,
    /// The worst comes first.
    findings: Vec<CaseChange<'a>>,
    /// This lists each old winner that slowed or gave way, and how.
    winners: Vec<[String; 2]>,
    /// The new run failed to measure these, which fails the comparison.
    lacks: Vec<String>,
    notes: Vec<String>,
}

impl<'a> Comparison<'a> {
    pub fn of(old: &'a Report, new: &'a Report, rule: Rule) -> Result<Self> {
        ensure_comparable(old, new, rule)?;
        let common = pairing::pairs(old, new);
        ensure!(
            !common.is_empty() || !new.run.complete && old.kind == new.kind,
            "they have no cases in common: the old report has {} of {}, the new one {} of {}",
            old.rows.len(),
            old.kind,
            new.rows.len(),
            new.kind
        );
        let (times, mean) = times::judge(&rule, &common, new.is_measured());
        let errors: Vec<_> =
            common.iter().map(|(old, new)| rule.error_difference(old, new)).collect();
        let (timed, scored) = (times.iter().flatten().count(), errors.iter().flatten().count());

        let plain = |(change, detail)| Difference { change, detail, ratio: 1.0 };
        let mut findings = Vec::new();
        for ((&(old, row), time), error) in common.iter().zip(times).zip(errors) {
            let mut time = time.flatten();
            if let Some(slower) = time.as_mut().filter(|time| time.ratio > 1.0) {
                slower.detail.extend(context::lower_clock(old, row));
            }
            let differences = [
                rule::status_change(old, row).or(program::new_doubt(Some(old), row)).map(plain),
                time,
                error.flatten(),
            ];
            findings.extend(
                differences.into_iter().flatten().map(|difference| CaseChange { row, difference }),
            );
        }
        let (paired_old, paired_new): (HashSet<&str>, HashSet<&str>) =
            common.iter().map(|(old, new)| (&*old.id, &*new.id)).unzip();
        for row in new.rows.iter().filter(|row| !paired_new.contains(&*row.id)) {
            let change =
                program::new_doubt(None, row).unwrap_or((Change::New, row.status.to_string()));
            findings.push(CaseChange { row, difference: plain(change) });
        }
        for row in old.rows.iter().filter(|row| !paired_old.contains(&*row.id)) {
            let difference = plain((Change::Missing, format!("was {}", row.status)));
            findings.push(CaseChange { row, difference });
        }
        findings.sort_by(|a, b| b.difference.weight().total_cmp(&a.difference.weight()));

        let mut notes = context::differences(old, new, &common);
        let mut lacks = context::lacks(new, &common, !rule.accuracy_only, &mut notes);
        lacks.extend(program::losses(
            old,
            new,
            (!rule.accuracy_only).then_some(rule.time_threshold),
        ));
        let winners = winners::changed(old, new, &findings, &mut notes);
        Ok(Self { old, new, rule, common, timed, scored, mean, findings, winners, lacks, notes })
    }

    /// Says whether a case or the mean time got worse, or the new run measured too little to tell.
    pub fn has_regression(&self) -> bool {
        self.findings.iter().any(|finding| finding.difference.change.is_regression())
            || self.slower_mean().is_some()
            || !self.lacks.is_empty()
    }

    fn slower_mean(&self) -> Option<&times::MeanChange> {
        self.mean.as_ref().filter(|mean| mean.is_slower)
    }

    fn with(&self, change: Change) -> Vec<&CaseChange<'a>> {
        self.findings.iter().filter(|finding| finding.difference.change == change).collect()
    }
}

fn ensure_comparable(old: &Report, new: &Report, rule: Rule) -> Result<()> {
    let origins = format!("old: {}; new: {}", old.origin(), new.origin());
    ensure!(old.device.grid == new.device.grid, "their grids differ ({origins})");
    let [was, now] = [old, new].map(|report| report.rows.first().map(|row| row.shape.as_str()));
    if let (Kind::Model, Kind::Model, Some(was), Some(now)) = (old.kind, new.kind, was, now) {
        let is_same = was == now || old.subject() == new.subject();
        ensure!(is_same, "they are of different models or inputs (old: {was}; new: {now})");
    }
    ensure!(old.is_profiled() == new.is_profiled(), "only one is from a profile ({origins})");
    // Neither a profile's times nor a program's depend on the backend.
    if new.is_profiled() || [old.kind, new.kind] == [Kind::Run; 2] {
        return Ok(());
    }
    let remedy = "--accuracy-only compares their errors alone";
    ensure!(
        rule.accuracy_only || old.is_measured() == new.is_measured(),
        "measured times cannot be compared with predicted ones ({origins}); {remedy}"
    );
    ensure!(
        rule.accuracy_only || old.backend == new.backend,
        "one is from the emulator and one from a device ({origins}); {remedy}"
    );
    Ok(())
}
