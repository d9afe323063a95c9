//! The versioned report with its rows as JSON keys, and everything derived from it.

mod convert;
pub mod tables;
pub mod views;

use std::hash::Hash;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use crate::groups::grouped;
use crate::hardware::{BackendKind, Platform};
use crate::metrics::Accuracy;
pub use crate::record::{Run, SCHEMA_VERSION, Shard, Status, Times, fields};
use crate::{named_enum, record};

named_enum! {
    pub enum Kind as "report kind" {
        PrefillMatmul = "prefill-matmul",
        DitBlock = "dit-block",
        BatchedGemm = "batched-gemm",
        Attention = "attention",
        Tune = "tune",
    }
}

impl Kind {
    pub fn shards_by_case(self) -> bool {
        record::Kind::from(self).shards_by_case()
    }
}

#[deprecated = "read the report's JSON instead"]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub index: usize,
    pub shape: String,
    pub status: Status,
    pub error: Option<String>,
    #[serde(flatten)]
    pub times: Times,
    #[serde(flatten)]
    pub accuracy: Accuracy,
    #[serde(flatten)]
    pub detail: Map<String, Value>,
}

impl Row {
    pub fn planned(id: String, shape: String, detail: impl Serialize) -> Self {
        Self::of(record::Row::<Map<_, _>>::planned(id, shape, fields(detail)))
    }

    pub fn fail(&mut self, status: Status, reason: impl Into<String>) {
        (self.status, self.error) = (status, Some(reason.into()));
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.detail.insert(key.into(), serde_json::to_value(value).unwrap_or_default());
    }

    pub fn is_baseline(&self) -> bool {
        self.detail.get("baseline") == Some(&Value::Bool(true))
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.detail.get(key)?.as_f64()
    }

    pub fn text(&self, key: &str) -> String {
        let value = self.detail.get(key).filter(|value| !value.is_null());
        value.map_or("-".into(), |value| value.as_str().map_or(value.to_string(), String::from))
    }
}

#[deprecated = "read the report's JSON instead"]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema_version: u32,
    pub kind: Kind,
    pub backend: BackendKind,
    pub env: Map<String, Value>,
    pub device: Platform,
    pub args: Map<String, Value>,
    pub run: Run,
    pub made_up: Vec<String>,
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub results: Map<String, Value>,
    #[serde(skip)]
    pub rows: Vec<Row>,
    pub wall_s: f64,
}

impl Report {
    pub fn shapes(&self) -> Vec<Vec<&Row>> {
        self.grouped_by(|row| &row.shape)
    }

    pub fn grouped_by<'a, K: Eq + Hash>(&'a self, key: impl Fn(&'a Row) -> K) -> Vec<Vec<&'a Row>> {
        grouped(&self.rows, |&row| key(row))
    }

    pub fn time_us(&self, row: &Row) -> Option<f64> {
        row.times.ranking_us(self.device.is_silicon())
    }

    pub fn fastest<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> Option<&'a Row> {
        self.pick(rows, |typed| Vec::from_iter(typed.fastest(&typed.rows))).pop()
    }

    pub fn winner<'a>(&self, shape: &[&'a Row]) -> Option<&'a Row> {
        let rows = shape.iter().copied();
        self.pick(rows, |typed| Vec::from_iter(typed.winner(&Vec::from_iter(&typed.rows)))).pop()
    }

    pub fn winners(&self) -> Vec<&Row> {
        self.pick(&self.rows, record::Report::winners)
    }

    pub fn unmet_shapes(&self) -> Vec<&str> {
        let typed = self.typed();
        let shapes = self.shapes().into_iter().map(|shape| &*shape[0].shape);
        let unmet = typed.unmet_shapes();
        shapes.filter(|shape| unmet.contains(shape)).collect()
    }

    pub fn passed(&self) -> bool {
        self.typed().passed()
    }
}

#[deprecated = "read the report's JSON instead"]
pub mod store {
    use std::path::Path;

    use anyhow::Result;

    use super::{Report, Value};
    pub use crate::output::{check_writable, write_atomically};
    use crate::record::store;

    pub fn load(path: &Path) -> Result<Report> {
        Report::of(store::load(path)?)
    }

    pub fn from_file_json(path: &Path, json: Value) -> Result<Report> {
        Report::of(store::from_file_json(path, json)?)
    }

    pub fn from_json(json: Value) -> Result<Report> {
        Report::of(store::from_json(json)?)
    }

    pub fn save(path: &Path, report: &Report) -> Result<()> {
        store::save(path, &report.typed())
    }
}

#[deprecated = "the runner keeps its own journal"]
pub mod journal {
    use anyhow::Result;

    use super::{Report, Row};
    use crate::record::{AnyKeys, journal};

    pub struct Journal(journal::Journal);

    impl Journal {
        pub fn new(report_path: &std::path::Path) -> Self {
            Self(journal::Journal::new(report_path))
        }

        pub fn has_started(&self) -> bool {
            self.0.has_started()
        }

        pub fn record(&mut self, report: &Report, row: &Row) -> Result<()> {
            self.0.record::<AnyKeys, _>(row, || report.typed())
        }

        pub fn finish(self, report: &Report) -> Result<()> {
            self.0.finish(&report.typed())
        }
    }
}

#[deprecated = "use `gr00t-bench export --format ttnn`"]
pub mod ttnn_module {
    use anyhow::Result;

    use super::{Kind, Report, Row};
    use crate::hardware::MatmulCase;
    use crate::views::export::ttnn;

    pub fn case_of(report: &Report, row: &Row) -> Result<MatmulCase> {
        crate::compat::converted(report.header().matmul(&row.typed(Kind::PrefillMatmul))?)
    }

    pub fn render(report: &Report) -> Result<String> {
        ttnn::render(&report.typed())
    }

    pub fn snippet(case: &MatmulCase) -> String {
        ttnn::snippet(&case.into())
    }
}
