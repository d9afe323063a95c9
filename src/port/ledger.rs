//! The findings of a run, by source line. It grows with the lines, and not with the calls.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::outcome::CallOutcome;
use crate::hardware::Grid;
use crate::record::{
    CallForm, CountedForm, Event, LineKeys, Moment, ProgramResults, Row, SourceLine, Status,
};

/// A line keeps this many distinct calls. Its totals count them all.
const MOST_FORMS: usize = 32;
/// At this many points, the error along the calls keeps the worse of each two.
const MOST_MOMENTS: usize = 1024;

#[derive(Default)]
pub struct LineLedger {
    rows: IndexMap<(String, usize, String), Row<LineKeys>>,
    pub results: ProgramResults,
    /// These are known once the program has imported ttnn, and has used a device.
    pub ttnn_version: Option<String>,
    pub grid: Option<Grid>,
    /// Each point of the error along the calls stands for two to the power of this many calls.
    halvings: u32,
}

impl LineLedger {
    /// Returns the number of the line's row.
    pub fn row(&mut self, place: &SourceLine, name: &str) -> usize {
        let entry = self.rows.entry((place.file.clone(), place.line, name.into()));
        let number = entry.index();
        entry.or_insert_with(|| {
            let mut row = Row::planned(String::new(), String::new(), LineKeys::new(place, name));
            row.index = number;
            row
        });
        number
    }

    pub fn event(&self, row: usize, what: &str) -> Event {
        let LineKeys { place, operation, .. } = &*self.rows[row].keys;
        let (file, operation) = (place.file.clone(), operation.clone());
        Event { file, line: place.line, operation, call: self.results.calls, what: what.into() }
    }

    /// Counts one call, and returns the number of its row.
    pub fn record(
        &mut self,
        place: &SourceLine,
        name: &str,
        form: &CallForm,
        outcome: &CallOutcome,
    ) -> usize {
        let number = self.row(place, name);
        self.results.calls += 1;
        if let Some(why) = outcome.doubt.as_ref().filter(|_| self.results.first_inexact.is_none()) {
            self.results.first_inexact = Some(self.event(number, why));
        }
        if let Some(what) = outcome.special.filter(|_| self.results.first_non_finite.is_none()) {
            self.results.first_non_finite = Some(self.event(number, what));
        }
        let rel_l2 = outcome.own.as_ref().and_then(|own| own.rel_l2);
        if let Some(accumulated_rel_l2) = outcome.accumulated_rel_l2 {
            let call = self.results.calls;
            self.follow(Moment { call, row: number, rel_l2, accumulated_rel_l2 });
        }

        let row = &mut self.rows[number];
        if let Some(own) = &outcome.own
            && (!row.accuracy.is_scored() || rel_l2 > row.accuracy.rel_l2)
        {
            row.accuracy = own.clone();
        }
        if let Some(us) = form.call_us {
            *row.times.predicted_us.get_or_insert(0.0) += us;
        } else {
            self.results.unpredicted_calls += 1;
        }
        let keys = &mut *row.keys;
        keys.calls += 1;
        keys.exact &= outcome.doubt.is_none();
        keys.inexact = keys.inexact.take().or_else(|| outcome.doubt.clone());
        if outcome.accumulated_rel_l2 > keys.accumulated_rel_l2 {
            keys.accumulated_rel_l2 = outcome.accumulated_rel_l2;
        }
        let has_room = keys.forms.len() < MOST_FORMS;
        match keys.forms.iter_mut().find(|known| known.form == *form) {
            Some(known) => known.calls += 1,
            None if has_room => keys.forms.push(CountedForm { calls: 1, form: form.clone() }),
            None => {}
        }
        keys.main.l1_bytes = keys.main.l1_bytes.max(form.l1_bytes);
        keys.main.extrapolated = keys.main.extrapolated.take().or(form.extrapolated.clone());
        number
    }

    pub fn note_reader(&mut self, maker: usize, reader: usize) {
        let readers = &mut self.rows[maker].keys.read_by;
        if !readers.contains(&reader) {
            readers.push(reader);
        }
    }

    pub fn trap(&mut self, row: usize, trap: &str) {
        let traps = &mut self.rows[row].keys.traps;
        if !traps.iter().any(|known| known == trap) {
            traps.push(trap.into());
        }
    }

    /// Counts a result that was held against the card's, and says how they differ if they do.
    pub fn compared(&mut self, row: usize, difference: Option<String>) {
        self.results.compared_results += 1;
        let Some(difference) = difference else { return };
        if self.results.first_difference.is_none() {
            self.results.first_difference = Some(self.event(row, &difference));
        }
        if self.rows[row].error.is_none() {
            self.rows[row].fail(Status::Inaccurate, difference);
        }
    }

    /// Returns the message that ends the program, which is that of the first stop.
    pub fn stop(&mut self, row: usize, reason: &str) -> String {
        if self.results.stopped.is_none() {
            self.results.stopped = Some(self.event(row, reason));
            self.rows[row].fail(Status::Error, reason);
            self.rows[row].keys.exact = false;
        }
        self.results.stopped.iter().map(Event::to_string).collect()
    }

    fn follow(&mut self, moment: Moment) {
        let moments = &mut self.results.error_along_calls;
        moments.push(moment);
        let is_full = moments.len() > MOST_MOMENTS;
        self.halvings += u32::from(is_full);
        let start = if is_full { 0 } else { moments.len().saturating_sub(2) };
        let tail = moments.split_off(start);
        let spans = tail.chunk_by(|a, b| a.call >> self.halvings == b.call >> self.halvings);
        let by_error =
            |a: &&Moment, b: &&Moment| a.accumulated_rel_l2.total_cmp(&b.accumulated_rel_l2);
        moments.extend(spans.filter_map(|span| span.iter().max_by(by_error)).cloned());
    }

    /// Returns the rows in the order of their first calls.
    pub fn finish(self) -> (Vec<Row<LineKeys>>, ProgramResults) {
        let (mut rows, mut results) = (Vec::from_iter(self.rows.into_values()), self.results);
        let mut by_line = Vec::from_iter(&mut rows);
        by_line.sort_by_key(|row| row.keys.place.line);
        let mut counts = HashMap::new();
        for row in by_line {
            let LineKeys { place, operation, main, forms, .. } = &mut *row.keys;
            // With no line number in it, an id outlasts edits elsewhere in the file.
            let name = format!("{}:{}:{operation}", place.file, place.function);
            let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            row.id = format!("{name}:{count}");
            row.shape = row.id.clone();
            forms.sort_by(|a, b| b.total_us().total_cmp(&a.total_us()));
            if let Some(CountedForm { form, .. }) = forms.first() {
                let (l1_bytes, extrapolated) = (main.l1_bytes, main.extrapolated.take());
                *main = CallForm {
                    l1_bytes,
                    extrapolated,
                    matmul: None,
                    call: Default::default(),
                    ..form.clone()
                };
            }
        }
        results.exact = results.first_inexact.is_none() && results.stopped.is_none();
        results.predicted_us =
            rows.iter().filter_map(|row| row.times.predicted_us).fold(0.0, |a, b| a + b);
        (rows, results)
    }
}
