//! The words that say where a report's numbers came from, so that every view says the same.

use serde_json::{Map, Value, json};

use super::command::flag_of;
use super::words::counted;
use super::{Keys, Kind, Report, Results, Row, Status};
use crate::hardware::DeviceKind;

impl<K: Keys> Report<K> {
    /// Returns `measured` or `predicted`, whichever [`Self::time_us`] gives.
    pub fn time_basis(&self) -> &'static str {
        if self.is_measured() { "measured" } else { "predicted" }
    }

    /// Returns words such as `emulator, 11x10, times predicted`.
    pub fn origin(&self) -> String {
        let [columns, rows] = self.device.grid;
        format!("{}, {columns}x{rows}, times {}", self.device.label(), self.time_basis())
    }

    pub fn is_profiled(&self) -> bool {
        matches!(&*self.results, Results::Advise(results) if !results.of_program)
    }

    /// `compare` and the page take the times of `advise` from its profile.
    pub fn judged_basis(&self) -> &'static str {
        if self.is_profiled() { "profiled" } else { self.time_basis() }
    }

    /// Returns [`Self::origin`] for those times.
    pub fn judged_origin(&self) -> String {
        self.origin().replace(self.time_basis(), self.judged_basis())
    }

    /// Returns the flags that name the model and the data of a run, which its ids leave out.
    pub fn subject(&self) -> Map<String, Value> {
        let keys = [
            "source",
            "part",
            "text",
            "image",
            "inputs",
            "checkpoint",
            "golden",
            "model",
            "weights",
            "activations",
        ];
        let keys = keys.into_iter().chain((self.kind == Kind::Model).then_some("rows"));
        let stated = |key: &str| Some((key.into(), self.args.get(key)?.clone()));
        let program = self.rows.first().and_then(|row| row.keys.source_line());
        let program = program.map(|place| ("program".into(), json!(place.file)));
        keys.filter_map(stated)
            .chain(program)
            .filter(|(_, value)| !value.is_null() && *value != json!([]))
            .collect()
    }

    /// Returns what must be the same in the parts of one run, whether they are resumed or merged.
    pub fn run_facts(&self) -> Vec<(String, String)> {
        let [columns, rows] = self.device.grid;
        let facts = [
            ("command", self.kind.to_string()),
            ("backend", self.device.label().into()),
            ("seed", self.run.seed.to_string()),
            ("grid", format!("{columns}x{rows}")),
            ("card description", self.run.card.clone()),
        ];
        // The sweep's hash leaves out some of these, and cannot say which of the others differs.
        let flags = [
            "l1_small_size",
            "worker_l1_size",
            "trace_region_size",
            "num_command_queues",
            "iters",
            "reps",
            "no_validate",
        ];
        let flags = flags.map(|key| (flag_of(key), json!(self.args.get(key)).to_string()));
        let sweep = ("sweep (its cases, inputs, gate and timing)".into(), self.run.sweep.clone());
        facts
            .map(|(what, value)| (what.into(), value))
            .into_iter()
            .chain(flags)
            .chain([sweep])
            .collect()
    }

    /// Says how many cases ended in each way.
    pub fn tally(&self) -> String {
        let counts = Status::ALL.iter().filter_map(|&status| {
            let count = self.rows.iter().filter(|row| row.status == status).count();
            (count > 0).then(|| format!("{count} {status}"))
        });
        format!("{}: {}.", counted(self.rows.len(), "case"), counts.collect::<Vec<_>>().join(", "))
    }

    /// Says whether the time that ranks a case was predicted from outside the fitted data.
    pub fn is_extrapolated(&self, row: &Row<K>) -> bool {
        !self.is_measured() && row.has_run() && row.keys.is_extrapolated()
    }

    /// Returns what a reader must know before acting on the numbers.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let has_cases = !self.rows.is_empty();
        if has_cases && !self.is_measured() && self.is_profiled() {
            caveats.push(
                "Profiled times come from the profile. The speedups applied to them are predicted."
                    .into(),
            );
        } else if has_cases && !self.is_measured() {
            caveats.push("Times are predicted by a model; nothing was measured on a card.".into());
        }
        if self.rows.iter().any(|row| self.is_extrapolated(row)) {
            let winners = self.winners();
            let among = match winners.iter().filter(|row| self.is_extrapolated(row)).count() {
                _ if winners.is_empty() => String::new(),
                0 => ", but no winner's does".into(),
                outside => format!(", as for {outside} of {} winners", winners.len()),
            };
            caveats.push(format!(
                "An extrapolated time (* in tables) lies outside the fitted data{among}."
            ));
        }
        if self.device.kind == Some(DeviceKind::Mock) {
            caveats.push("The mock device computes nothing, so accuracy is unknown.".into());
        } else if has_cases && !self.rows.iter().any(|row| row.accuracy.is_scored()) {
            let so = if self.kind == Kind::Run { "" } else { ", so a winner may be inaccurate" };
            caveats.push(format!("Accuracy was not checked{so}."));
        }
        if !self.made_up.is_empty() {
            let what = self.made_up.join(" and ");
            caveats.push(format!("The {what} are made up; a real model's errors may differ."));
        }
        if let Some(shard) = self.run.shard {
            caveats.push(format!("This is only shard {shard} of the sweep."));
        }
        // A run's verdict has said how its program ended.
        caveats.extend(self.shortfall().filter(|_| self.kind != Kind::Run));
        caveats
    }

    pub fn shortfall(&self) -> Option<String> {
        if let Results::Run(results) = &*self.results {
            return results
                .failure
                .as_ref()
                .map(|why| format!("The program did not finish: {why}."));
        }
        let (held, planned) = (self.rows.len(), self.run.cases);
        (!self.run.complete).then(|| format!("The run is incomplete: {held} of {planned} cases."))
    }

    /// Returns the key of the time that ranks `row`, which says how it was obtained.
    pub fn time_key(&self, row: &Row<K>) -> &'static str {
        match (self.is_measured(), row.times.trace_us) {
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
