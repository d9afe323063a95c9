//! The words that say where a report's numbers came from, so that every view says the same.

use super::{Keys, Report, Row, Status};
use crate::hardware::DeviceKind;

impl<K: Keys> Report<K> {
    /// Returns `measured` or `predicted`, whichever [`Self::time_us`] gives.
    pub fn time_basis(&self) -> &'static str {
        if self.device.is_silicon() { "measured" } else { "predicted" }
    }

    /// Returns words such as `emulator, 11x10, times predicted`.
    pub fn origin(&self) -> String {
        let [columns, rows] = self.device.grid;
        format!("{}, {columns}x{rows}, times {}", self.device.label(), self.time_basis())
    }

    /// Says how many cases ended in each way.
    pub fn tally(&self) -> String {
        let counts = Status::ALL.iter().filter_map(|&status| {
            let count = self.rows.iter().filter(|row| row.status == status).count();
            (count > 0).then(|| format!("{count} {status}"))
        });
        let noun = if self.rows.len() == 1 { "case" } else { "cases" };
        format!("{} {noun}: {}.", self.rows.len(), counts.collect::<Vec<_>>().join(", "))
    }

    /// Returns what a reader must know before acting on the numbers.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let has_cases = !self.rows.is_empty();
        if has_cases && !self.device.is_silicon() {
            caveats.push("Times are predicted by a model; nothing was measured on a card.".into());
            let winners = self.winners();
            let outside = winners.iter().filter(|row| row.keys.is_extrapolated()).count();
            if outside > 0 {
                let of = winners.len();
                caveats.push(format!(
                    "For {outside} of {of} winners, that is outside the model's fitted data."
                ));
            }
        }
        if self.device.kind == Some(DeviceKind::Mock) {
            caveats.push("The mock device computes nothing, so accuracy is unknown.".into());
        } else if has_cases && !self.rows.iter().any(|row| row.accuracy.is_scored()) {
            caveats.push("Accuracy was not checked, so a winner may be inaccurate.".into());
        }
        if !self.made_up.is_empty() {
            let what = self.made_up.join(" and ");
            caveats.push(format!("The {what} are made up; a real model's errors may differ."));
        }
        if let Some(shard) = self.run.shard {
            caveats.push(format!("This is only shard {shard} of the sweep."));
        }
        caveats.extend(self.shortfall());
        caveats
    }

    pub fn shortfall(&self) -> Option<String> {
        let (held, planned) = (self.rows.len(), self.run.cases);
        (!self.run.complete).then(|| format!("The run is incomplete: {held} of {planned} cases."))
    }

    /// Returns the key of the time that ranks `row`, which says how it was obtained.
    pub fn time_key(&self, row: &Row<K>) -> &'static str {
        match (self.device.is_silicon(), row.times.trace_us) {
            (false, _) => "predicted_us",
            (true, Some(_)) => "trace_us",
            (true, None) => "eager_us",
        }
    }

    /// Returns the time of a case that ran. A refused case may have a prediction, but took no time.
    pub fn time_if_run(&self, row: &Row<K>) -> Option<f64> {
        self.time_us(row).filter(|_| row.has_run())
    }
}
