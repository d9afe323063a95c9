//! The report as a whole. `docs/report.schema.json` publishes its JSON form.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Row, Status};
use crate::groups::grouped;
use crate::hardware::{BackendKind, Platform};
use crate::named_enum;

pub const SCHEMA_VERSION: u32 = 1;

const MAX_SHARDS: usize = 4096;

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

impl Kind {
    /// A DiT's variants are all one shape, so only splitting that shape can share them out.
    pub fn shards_by_case(self) -> bool {
        self == Self::DitBlock
    }
}

/// Part `index` (from 1) of `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl std::str::FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse().ok();
        let parts =
            text.split_once('/').and_then(|(index, count)| number(index).zip(number(count)));
        match parts {
            Some((index, count @ ..=MAX_SHARDS)) if (1..=count).contains(&index) => {
                Ok(Self { index, count })
            }
            _ => Err(format!(
                "expected I/N with I from 1 to N and N at most {MAX_SHARDS}, such as 2/4"
            )),
        }
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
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
    /// Read and written by [`super::store`], as their place depends on the kind.
    #[serde(skip)]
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
        grouped(&self.rows, |&row| key(row))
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

    /// The shapes that have no `ok` case at any setting. A shard that holds only part of a shape
    /// cannot tell, and names none.
    pub fn unmet_shapes(&self) -> Vec<&str> {
        let is_ok = |row: &&Row| row.status == Status::Ok && !row.is_baseline();
        let holds_whole_shapes = self.run.shard.is_none() || !self.kind.shards_by_case();
        let unmet = self
            .shapes()
            .into_iter()
            .filter(|shape| holds_whole_shapes && !shape.iter().any(is_ok));
        unmet.map(|shape| shape[0].shape.as_str()).collect()
    }

    /// Whether no case broke and every shape has an `ok` case at some setting.
    pub fn passed(&self) -> bool {
        !self.rows.iter().any(|row| row.status.is_fault()) && self.unmet_shapes().is_empty()
    }

    /// The winner of each shape that has one.
    pub fn winners(&self) -> Vec<&Row> {
        self.shapes().iter().filter_map(|shape| self.winner(shape)).collect()
    }
}
