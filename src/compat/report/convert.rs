//! Conversions between the released report and the typed one.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Kind, Report, Row, fields};
use crate::compat::converted;
use crate::record::{self, Lossless, OnCard};

impl From<Kind> for record::Kind {
    fn from(kind: Kind) -> Self {
        kind.name().parse().expect("every released kind has a successor")
    }
}

impl Row {
    pub(crate) fn of<K: Serialize>(row: record::Row<K>) -> Self {
        let record::Row { id, index, shape, status, error, times, accuracy, keys, on_card } = row;
        let detail = fields(keys).into_iter().chain(fields(on_card)).collect();
        Self { id, index, shape, status, error, times, accuracy, detail }
    }

    pub(crate) fn with_keys<K>(
        &self,
        parse: impl FnOnce(&Map<String, Value>) -> K,
    ) -> record::Row<K> {
        let Self { id, index, shape, status, error, times, accuracy, mut detail } = self.clone();
        let on_card = OnCard::deserialize(&detail).unwrap_or_default();
        fields(&on_card).keys().for_each(|key| _ = detail.shift_remove(key));
        let keys = Lossless::read(detail, parse);
        record::Row { id, index, shape, status, error, times, accuracy, keys, on_card }
    }

    pub(crate) fn typed(&self, kind: Kind) -> record::Row {
        self.with_keys(|keys| record::Kind::from(kind).read_keys(keys))
    }
}

impl Report {
    pub(crate) fn of(report: record::Report) -> Result<Self> {
        let (header, results) = (converted(&report)?, fields(&report.results));
        Ok(Self { results, rows: report.rows.into_iter().map(Row::of).collect(), ..header })
    }

    /// Returns the typed report without rows or results.
    pub(super) fn header(&self) -> record::Report {
        record::Report {
            schema_version: self.schema_version,
            kind: self.kind.into(),
            backend: self.backend,
            env: self.env.clone(),
            device: self.device.clone(),
            args: self.args.clone(),
            run: self.run.clone(),
            made_up: self.made_up.clone(),
            notes: self.notes.clone(),
            wall_s: self.wall_s,
            results: Lossless::default(),
            rows: Vec::new(),
        }
    }

    pub(crate) fn typed(&self) -> record::Report {
        let header = self.header();
        let rows = self.rows.iter().map(|row| row.typed(self.kind)).collect();
        record::Report { rows, results: header.kind.read_results(self.results.clone()), ..header }
    }

    /// Returns those of `rows` that `choose` takes from a typed report of them.
    pub(super) fn pick<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a Row>,
        choose: fn(&record::Report) -> Vec<&record::Row>,
    ) -> Vec<&'a Row> {
        let rows = Vec::from_iter(rows);
        let numbered = |(index, row): (_, &&Row)| record::Row { index, ..row.typed(self.kind) };
        let typed = rows.iter().enumerate().map(numbered).collect();
        let typed = record::Report { rows: typed, ..self.header() };
        choose(&typed).into_iter().map(|row| rows[row.index]).collect()
    }
}
