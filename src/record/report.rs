//! The report as a whole, and which of its cases win.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{AnyKeys, Keys, Kind, Lossless, Results, Row, Run, Status};
use crate::groups::grouped;
use crate::hardware::{BackendKind, Platform};
use crate::metrics::NEAR_TIE;

pub const SCHEMA_VERSION: u32 = 1;

/// What one command found. Keys may be added within a version. A figure that was not obtained is
/// null, never 0.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(bound = "")]
pub struct Report<K = AnyKeys> {
    pub schema_version: u32,
    /// The command that wrote the report. `plan` writes a `model` report, and `dit-plan` a
    /// `dit-block` one.
    pub kind: Kind,
    /// Where the cases ran. For `device`, `device.kind` says whether that was silicon, the
    /// simulator or the mock.
    pub backend: BackendKind,
    /// The host, and the release that wrote the report.
    pub env: Map<String, Value>,
    /// The grid, the ttnn version and the board.
    pub device: Platform,
    /// The flags, with their defaults filled in.
    pub args: Map<String, Value>,
    /// Which sweep the report belongs to, and how far its run got.
    pub run: Run,
    /// Which of `weights` and `inputs` were generated rather than read from the user's files.
    pub made_up: Vec<String>,
    /// Findings about the whole run, in words.
    pub notes: Vec<String>,
    /// The seconds that the run took, summed over its resumptions and shards.
    pub wall_s: f64,
    /// The store reads and writes these two, because their form and place depend on the kind.
    #[serde(skip)]
    pub results: Lossless<Results>,
    #[serde(skip)]
    pub rows: Vec<Row<K>>,
}

impl<K> Report<K> {
    /// Starts a report that has no rows yet.
    pub fn new(kind: Kind, device: Platform, run: Run) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            kind,
            backend: device.backend(),
            env: Map::new(),
            device,
            args: Map::new(),
            run,
            made_up: Vec::new(),
            notes: Vec::new(),
            wall_s: 0.0,
            results: Lossless::default(),
            rows: Vec::new(),
        }
    }

    pub fn set_wall_s(&mut self, seconds: f64) {
        self.wall_s = (seconds * 10.0).round() / 10.0;
    }

    /// Converts between the rows of one kind and those of [`AnyKeys`], in either direction.
    pub fn converted<L>(self) -> Result<Report<L>, K::Error>
    where
        K: TryInto<L>,
    {
        Ok(Report {
            rows: self.rows.into_iter().map(Row::converted).collect::<Result<_, _>>()?,
            schema_version: self.schema_version,
            kind: self.kind,
            backend: self.backend,
            env: self.env,
            device: self.device,
            args: self.args,
            run: self.run,
            made_up: self.made_up,
            notes: self.notes,
            wall_s: self.wall_s,
            results: self.results,
        })
    }

    /// Returns the value that a flag had, if the run recorded it as a `T`.
    pub fn flag<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Option<T> {
        T::deserialize(self.args.get(name)?).ok()
    }

    /// Returns the rows of each shape, in order of first appearance.
    pub fn shapes(&self) -> Vec<Vec<&Row<K>>> {
        grouped(&self.rows, |row| &row.shape)
    }

    /// A program's run reads every result back, so it measures no time even on a card.
    pub fn is_measured(&self) -> bool {
        self.device.is_silicon() && self.kind != Kind::Run
    }

    /// Returns the time that ranks `row`, which is measured on silicon and predicted elsewhere.
    pub fn time_us(&self, row: &Row<K>) -> Option<f64> {
        row.times.ranking_us(self.is_measured())
    }
}

impl<K: Keys> Report<K> {
    /// Returns the row's time together with that of any move of its inputs.
    pub fn total_us(&self, row: &Row<K>) -> Option<f64> {
        Some(self.time_us(row)? + row.keys.conversion_us())
    }

    /// Returns the fastest of the `rows` that have a time. Between equals, the more accurate wins.
    pub fn fastest<'a>(&self, rows: impl IntoIterator<Item = &'a Row<K>>) -> Option<&'a Row<K>> {
        let ranked = |row: &'a Row<K>| Some((self.total_us(row)?, row.rel_l2_or_infinity(), row));
        let ranked = rows.into_iter().filter_map(ranked);
        ranked.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(.., row)| row)
    }

    /// Returns the `ok` case that a search chose among one shape's rows, or else the fastest. Of a
    /// network's variants whose predicted times nearly tie with that, the most accurate wins.
    pub fn winner<'a>(&self, shape: &[&'a Row<K>]) -> Option<&'a Row<K>> {
        let rows = || shape.iter().copied().filter(|row| row.may_win());
        let fastest = self.fastest(rows());
        if self.is_measured() || !self.kind.has_variants() {
            return rows().find(|row| row.keys.is_chosen()).or(fastest);
        }
        let slowest_us = self.time_us(fastest?)? * NEAR_TIE;
        let near = rows().filter(|row| self.time_us(row).is_some_and(|us| us <= slowest_us));
        let error = |row: &Row<K>| match row.keys.losses().first() {
            _ if row.index == 0 && self.results.plan().is_some() => 0.0,
            Some(&(_, loss)) => loss,
            None => row.rel_l2_or_infinity(),
        };
        fastest.into_iter().chain(near).min_by(|a, b| error(a).total_cmp(&error(b)))
    }

    /// Returns the winner of each shape that has one.
    pub fn winners(&self) -> Vec<&Row<K>> {
        // The lines of a program do not compete.
        let shapes = if self.kind == Kind::Run { Vec::new() } else { self.shapes() };
        shapes.iter().filter_map(|shape| self.winner(shape)).collect()
    }

    pub fn winner_ids(&self) -> HashSet<&str> {
        self.winners().into_iter().map(|row| &*row.id).collect()
    }

    /// Returns the shapes that have no `ok` case at any setting. A shard that holds only part of a
    /// shape cannot tell, and names none.
    pub fn unmet_shapes(&self) -> Vec<&str> {
        let holds_whole_shapes = self.run.shard.is_none() || !self.kind.has_variants();
        let mut shapes = self.shapes();
        shapes.retain(|shape| holds_whole_shapes && !shape.iter().any(|row| row.may_win()));
        shapes.iter().map(|shape| shape[0].shape.as_str()).collect()
    }

    /// Says whether the row alone fails the run. Attention's baseline checks the reference, so it must pass.
    pub fn is_failed_by(&self, row: &Row<K>) -> bool {
        let must_pass = self.kind == Kind::Attention && row.keys.is_baseline();
        row.status.is_fault() || must_pass && row.status != Status::Ok
    }

    /// Says whether no case broke and every shape has an `ok` case at some setting.
    pub fn passed(&self) -> bool {
        !self.rows.iter().any(|row| self.is_failed_by(row)) && self.unmet_shapes().is_empty()
    }
}
