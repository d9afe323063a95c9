//! The report as a whole. `docs/report.schema.json` publishes its JSON form.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Row, Status};
use crate::hardware::{BackendKind, Platform};
use crate::named_enum;

pub const SCHEMA_VERSION: u32 = 1;

named_enum! {
    /// The subcommand that wrote a report.
    pub enum Kind as "report kind" {
        PrefillMatmul = "prefill-matmul",
        DitBlock = "dit-block",
        BatchedGemm = "batched-gemm",
        Attention = "attention",
        Tune = "tune",
    }
}

/// Part `index` (from 1) of `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

/// Which sweep this is, and how far it got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// A hash of the whole sweep's cases, inputs and gate: equal across its shards and resumptions.
    pub sweep: String,
    pub seed: u64,
    /// A hash of the card description behind `predicted_us`.
    pub card: String,
    pub shard: Option<Shard>,
    /// The cases in the whole sweep, and those that this report should hold.
    pub sweep_cases: usize,
    pub cases: usize,
    pub complete: bool,
    /// RFC 3339, UTC.
    pub started: String,
    /// The words of the command line after the program's name.
    pub command: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema_version: u32,
    pub kind: Kind,
    pub backend: BackendKind,
    pub env: Map<String, Value>,
    pub device: Platform,
    pub args: Map<String, Value>,
    pub run: Run,
    /// What was generated rather than read from the user's files: `weights`, `inputs`.
    pub made_up: Vec<String>,
    pub notes: Vec<String>,
    /// Findings that belong to no one case. In a `dit-block` file the rows stand here too, each under
    /// its id; the store moves them to and from `rows`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub results: Map<String, Value>,
    #[serde(default)]
    pub rows: Vec<Row>,
    pub wall_s: f64,
}

impl Report {
    /// The rows of each shape, in order of first appearance.
    pub fn shapes(&self) -> Vec<Vec<&Row>> {
        self.grouped_by(|row| row.shape.as_str())
    }

    /// The rows that share each key, in order of first appearance.
    pub fn grouped_by<'a, K: Eq + std::hash::Hash>(
        &'a self,
        key: impl Fn(&'a Row) -> K,
    ) -> Vec<Vec<&'a Row>> {
        let mut places = HashMap::new();
        let mut groups: Vec<Vec<&Row>> = Vec::new();
        for row in &self.rows {
            let place = *places.entry(key(row)).or_insert_with(|| {
                groups.push(Vec::new());
                groups.len() - 1
            });
            groups[place].push(row);
        }
        groups
    }

    /// The time that ranks `row`: measured on silicon, predicted elsewhere.
    pub fn time_us(&self, row: &Row) -> Option<f64> {
        row.times.ranking_us(self.device.is_silicon())
    }

    /// The fastest of `rows` that has a time; between equals, the more accurate.
    pub fn fastest<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> Option<&'a Row> {
        let error = |row: &Row| row.accuracy.rel_l2.unwrap_or(f64::INFINITY);
        let timed = rows.into_iter().filter_map(|row| Some((self.time_us(row)?, row)));
        timed
            .min_by(|a, b| a.0.total_cmp(&b.0).then(error(a.1).total_cmp(&error(b.1))))
            .map(|(_, row)| row)
    }

    /// The fastest `ok` case among one shape's rows.
    pub fn winner<'a>(&self, shape: &[&'a Row]) -> Option<&'a Row> {
        self.fastest(
            shape.iter().copied().filter(|row| row.status == Status::Ok && !row.is_baseline()),
        )
    }

    /// The winner of each shape that has one.
    pub fn winners(&self) -> Vec<&Row> {
        self.shapes().iter().filter_map(|shape| self.winner(shape)).collect()
    }
}
