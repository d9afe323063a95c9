//! What changed between two reports. `docs/report.md` gives the rule.

mod context;
mod noise;
mod print;
mod remeasure;
mod rule;
pub mod times;
mod winners;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use self::rule::Difference;
pub use self::rule::Rule;
use crate::named_enum;
use crate::record::{Report, Row};

named_enum! {
    /// Changes are listed in this order.
    pub enum Change as "change" {
        NewlyFailing = "newly failing",
        Slower = "slower",
        LessAccurate = "less accurate",
        UnclearTime = "unclear time",
        UnclearError = "unclear error",
        Faster = "faster",
        MoreAccurate = "more accurate",
        Fixed = "fixed",
        Missing = "missing",
        New = "new",
    }
}

impl Change {
    fn is_regression(self) -> bool {
        matches!(self, Self::NewlyFailing | Self::Slower | Self::LessAccurate)
    }
}

struct Finding<'a> {
    row: &'a Row,
    difference: Difference,
}

pub struct Comparison<'a> {
    old: &'a Report,
    new: &'a Report,
    rule: Rule,
    /// These are the cases in both reports, old then new.
    common: Vec<(&'a Row, &'a Row)>,
    /// This many of them have a time, and an error, on both sides.
    timed: usize,
    scored: usize,
    mean: Option<times::Mean>,
    /// The worst comes first.
    findings: Vec<Finding<'a>>,
    /// This lists each old winner that slowed or gave way, and how.
    winners: Vec<[String; 2]>,
    /// The new run failed to measure these, which fails the comparison.
    lacks: Vec<String>,
    notes: Vec<String>,
}

impl<'a> Comparison<'a> {
    pub fn of(old: &'a Report, new: &'a Report, rule: Rule) -> Result<Self> {
        ensure_comparable(old, new, rule)?;
        let old_rows: HashMap<&str, &Row> = old.rows.iter().map(|row| (&*row.id, row)).collect();
        let with_old = |row: &'a Row| Some((*old_rows.get(&*row.id)?, row));
        let common: Vec<_> = new.rows.iter().filter_map(with_old).collect();
        ensure!(
            !common.is_empty() || !new.run.complete && old.kind == new.kind,
            "they have no cases in common: the old report has {} of {}, the new one {} of {}",
            old.rows.len(),
            old.kind,
            new.rows.len(),
            new.kind
        );
        let (times, mean) = times::judge(&rule, &common, new.device.is_silicon());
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
            let differences = [rule::status_change(old, row).map(plain), time, error.flatten()];
            findings.extend(
                differences.into_iter().flatten().map(|difference| Finding { row, difference }),
            );
        }
        let new_ids: HashSet<&str> = new.rows.iter().map(|row| &*row.id).collect();
        for row in new.rows.iter().filter(|row| !old_rows.contains_key(&*row.id)) {
            findings
                .push(Finding { row, difference: plain((Change::New, row.status.to_string())) });
        }
        for row in old.rows.iter().filter(|row| !new_ids.contains(&*row.id)) {
            let difference = plain((Change::Missing, format!("was {}", row.status)));
            findings.push(Finding { row, difference });
        }
        findings.sort_by(|a, b| b.difference.weight().total_cmp(&a.difference.weight()));

        let (winners, lacks, notes) = Default::default();
        let mut comparison =
            Self { old, new, rule, common, timed, scored, mean, findings, winners, lacks, notes };
        comparison.note_differences();
        comparison.check_coverage();
        comparison.find_winners();
        Ok(comparison)
    }

    /// Says whether a case or the mean time got worse, or the new run measured too little to tell.
    pub fn has_regression(&self) -> bool {
        self.findings.iter().any(|finding| finding.difference.change.is_regression())
            || self.slower_mean().is_some()
            || !self.lacks.is_empty()
    }

    fn slower_mean(&self) -> Option<&times::Mean> {
        self.mean.as_ref().filter(|mean| mean.is_slower)
    }

    fn with(&self, change: Change) -> Vec<&Finding<'a>> {
        self.findings.iter().filter(|finding| finding.difference.change == change).collect()
    }
}

impl Difference {
    /// A larger weight is listed earlier, so the worst loss and the greatest gain come first.
    fn weight(&self) -> f64 {
        let is_gain = matches!(self.change, Change::Faster | Change::MoreAccurate);
        if is_gain { -self.ratio } else { self.ratio }
    }
}

/// Writes a ratio as a signed percentage, such as `+6.0%`.
fn percent(ratio: f64) -> String {
    format!("{:+.1}%", 100.0 * (ratio - 1.0))
}

fn ensure_comparable(old: &Report, new: &Report, rule: Rule) -> Result<()> {
    let origins = format!("old: {}; new: {}", old.origin(), new.origin());
    ensure!(old.device.grid == new.device.grid, "their grids differ ({origins})");
    let remedy = "--accuracy-only compares their errors alone";
    ensure!(
        rule.accuracy_only || old.device.is_silicon() == new.device.is_silicon(),
        "measured times cannot be compared with predicted ones ({origins}); {remedy}"
    );
    ensure!(
        rule.accuracy_only || old.backend == new.backend,
        "one is from the emulator and one from a device ({origins}); {remedy}"
    );
    Ok(())
}
