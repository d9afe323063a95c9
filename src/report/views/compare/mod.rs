//! What changed between two reports. `docs/report.md` gives the rule.

mod print;
mod remeasure;
mod rule;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use serde_json::Value;

pub use self::rule::Rule;
use crate::named_enum;
use crate::report::provenance::{origin, shortfall};
use crate::report::{Report, Row};

named_enum! {
    /// In the order in which they are listed.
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
    change: Change,
    row: &'a Row,
    /// The figures, old then new.
    detail: String,
}

pub struct Comparison<'a> {
    old: &'a Report,
    new: &'a Report,
    rule: Rule,
    /// The cases in both, and those of them with a time, and an error, on both sides.
    common: usize,
    timed: usize,
    scored: usize,
    findings: Vec<Finding<'a>>,
}

impl<'a> Comparison<'a> {
    pub fn of(old: &'a Report, new: &'a Report, rule: Rule) -> Result<Self> {
        ensure_comparable(old, new, rule)?;
        let mut comparison =
            Self { old, new, rule, common: 0, timed: 0, scored: 0, findings: Vec::new() };
        let old_rows: HashMap<&str, &Row> = old.rows.iter().map(|row| (&*row.id, row)).collect();
        for row in &new.rows {
            match old_rows.get(&*row.id) {
                Some(old_row) => comparison.judge(old_row, row),
                None => comparison.add(Change::New, row, row.status.to_string()),
            }
        }
        ensure!(
            comparison.common > 0,
            "they have no cases in common: the old report has {} of {}, the new one {} of {}",
            old.rows.len(),
            old.kind,
            new.rows.len(),
            new.kind
        );
        let new_ids: HashSet<&str> = new.rows.iter().map(|row| &*row.id).collect();
        for row in old.rows.iter().filter(|row| !new_ids.contains(&*row.id)) {
            comparison.add(Change::Missing, row, format!("was {}", row.status));
        }
        Ok(comparison)
    }

    pub fn has_regression(&self) -> bool {
        self.findings.iter().any(|finding| finding.change.is_regression())
    }

    fn add(&mut self, change: Change, row: &'a Row, detail: String) {
        self.findings.push(Finding { change, row, detail });
    }

    fn judge(&mut self, old: &Row, new: &'a Row) {
        let times = self.rule.judge_times(old, new, self.new.device.is_silicon());
        let errors = self.rule.judge_errors(old, new);
        self.common += 1;
        self.timed += usize::from(times.is_some());
        self.scored += usize::from(errors.is_some());
        let verdicts = [rule::judge_status(old, new), times.flatten(), errors.flatten()];
        for (change, detail) in verdicts.into_iter().flatten() {
            self.add(change, new, detail);
        }
    }

    fn with(&self, change: Change) -> Vec<&Finding<'a>> {
        self.findings.iter().filter(|finding| finding.change == change).collect()
    }

    /// What else differs between the runs, and may explain a change.
    fn notes(&self) -> Vec<String> {
        /// Flags that choose cases or files, and leave a case's result alone.
        const HARMLESS: [&str; 7] =
            ["out", "resume", "shard", "only", "save_outputs", "backend", "device_log"];
        let facts = |report: &Report| {
            let mut facts = crate::report::fields(&report.device);
            facts.retain(|key, _| {
                ["ttnn_version", "board_id", "firmware_version"].contains(&key.as_str())
            });
            facts.insert("made-up data".into(), report.made_up.clone().into());
            if !report.device.is_silicon() && !report.run.card.is_empty() {
                facts.insert("the timing model".into(), report.run.card.clone().into());
            }
            let args = report.args.iter().filter(|(key, _)| !HARMLESS.contains(&key.as_str()));
            facts.extend(
                args.map(|(key, value)| (format!("--{}", key.replace('_', "-")), value.clone())),
            );
            facts
        };
        let (old, new) = (facts(self.old), facts(self.new));
        let changed = old.iter().filter_map(|(name, was)| {
            let now: &Value = new.get(name).filter(|&now| now != was)?;
            (was.as_f64().is_none() || was.as_f64() != now.as_f64())
                .then(|| format!("{name} differs: {was} -> {now}"))
        });
        let mut notes: Vec<String> = changed.collect();
        for (side, report) in [("Old", self.old), ("New", self.new)] {
            notes.extend(shortfall(report).map(|note| format!("{side}: {note}")));
        }
        notes
    }
}

fn ensure_comparable(old: &Report, new: &Report, rule: Rule) -> Result<()> {
    let origins = format!("old: {}; new: {}", origin(old), origin(new));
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
