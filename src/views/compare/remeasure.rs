//! The cases that are worth measuring again, and the command that does so.

use super::Comparison;
use super::change::Change;
use crate::record::Kind;
use crate::record::command::{is_plan, typed, without_flags};

const MORE_REPS: u64 = 4;
const DEFAULT_REPS: u64 = 5;

impl Comparison<'_> {
    /// Returns the ids of the cases that did or may have got worse. If their mean did, all may have.
    pub fn suspects(&self) -> Vec<&str> {
        if self.slower_mean().is_some() {
            return self.common.iter().map(|(_, row)| &*row.id).collect();
        }
        let suspects = self.findings.iter().filter(|found| match found.difference.change {
            Change::UnclearTime => found.difference.ratio > 1.0,
            change => change.is_regression(),
        });
        suspects.map(|found| &*found.row.id).collect()
    }

    /// Returns the new run's command for at most `limit` cases with this `change`, with more samples.
    pub(super) fn remeasure(&self, change: Change, limit: usize) -> Option<String> {
        let (flag, value) = match change {
            // Only a new profile says more, and a run is exact.
            _ if matches!(self.new.kind, Kind::Advise | Kind::Run) => return None,
            Change::Slower | Change::UnclearTime if self.new.is_measured() => {
                let reps = self.new.flag("reps");
                ("--reps", reps.unwrap_or(DEFAULT_REPS).saturating_mul(MORE_REPS).to_string())
            }
            Change::UnclearError if self.new.kind == Kind::DitBlock => {
                // A DiT run scores every element already, so only other inputs say more.
                ("--seed", self.new.run.seed.wrapping_add(1).to_string())
            }
            // These take no other `--check`.
            Change::UnclearError if matches!(self.new.kind, Kind::Model | Kind::Op) => return None,
            Change::UnclearError => ("--check", "full".into()),
            _ => return None,
        };
        // The Python scripts record no command.
        let recorded = [self.new, self.old].map(|report| &report.run.command);
        let recorded = recorded.into_iter().find(|command| !command.is_empty());
        let bare = [self.new.kind.to_string()];
        let replaced = ["--out", "--shard", "--only", "--backend", "--save-outputs", flag];
        let mut command = without_flags(recorded.map_or(&bare, |words| words), &replaced);
        command.retain(|word| word != "--resume");
        let backend = self.new.backend.name();
        let added = ["--backend", backend, flag, &value, "--out", "remeasured.json"];
        command.extend(added.map(String::from));
        // A plan is one search, so it can only be run again as a whole.
        let limit = if is_plan(&command) { 0 } else { limit };
        for finding in self.with(change).into_iter().take(limit) {
            command.extend(["--only".into(), finding.row.id.clone()]);
        }
        Some(typed(&command))
    }
}
