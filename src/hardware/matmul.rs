//! One matmul with everything that decides its legality, result and time.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ComputeConfig, Format, Grid, MAX_GRID_SIDE, MatmulConfig, P150_GRID, tiles};

/// The largest M, K, N or batch.
pub const MAX_DIMENSION: usize = 1 << 22;

/// `batch` products of `[M, K]` by `[K, N]`, each with its own weight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Matmul {
    #[serde(rename = "M")]
    pub m: usize,
    #[serde(rename = "K")]
    pub k: usize,
    #[serde(rename = "N")]
    pub n: usize,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub batch: usize,
    #[serde(default)]
    pub a_dtype: Format,
    pub w_dtype: Format,
    #[serde(default)]
    pub out_dtype: Format,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(default)]
    pub bias: bool,
    #[serde(default = "p150_grid")]
    pub device_grid: Grid,
    pub config: MatmulConfig,
}

fn one() -> usize {
    1
}

fn is_one(count: &usize) -> bool {
    *count == 1
}

fn p150_grid() -> Grid {
    P150_GRID
}

impl Matmul {
    /// A bf16 product on a p150a with ttnn's own config; change the rest by struct update.
    pub fn new([m, k, n]: [usize; 3], w_dtype: impl Into<Format>, compute: ComputeConfig) -> Self {
        Self {
            m,
            k,
            n,
            batch: 1,
            a_dtype: Format::Bf16,
            w_dtype: w_dtype.into(),
            out_dtype: Format::Bf16,
            compute,
            bias: false,
            device_grid: P150_GRID,
            config: MatmulConfig::Auto,
        }
    }

    /// Reads a case or a report row, with `family` inside `config` or beside it.
    pub fn from_json(json: &Value) -> Result<Self> {
        let Some(mut fields) = json.as_object().cloned() else {
            bail!("a case must be a JSON object")
        };
        if let Some(family) = fields.remove("family") {
            let config =
                fields.entry("config").or_insert_with(|| Value::Object(Default::default()));
            if let Some(config) = config.as_object_mut() {
                let inner = config.entry("family").or_insert_with(|| family.clone());
                let agree = inner
                    .as_str()
                    .zip(family.as_str())
                    .is_none_or(|(a, b)| crate::names::same(a, b));
                ensure!(agree, "`family` is {family} beside `config` but {inner} inside it");
            }
        }
        let case: Self = serde_path_to_error::deserialize(Value::Object(fields))?;
        case.check_limits()?;
        Ok(case)
    }

    pub fn check_limits(&self) -> Result<()> {
        for (name, size) in [("M", self.m), ("K", self.k), ("N", self.n), ("batch", self.batch)] {
            ensure!(
                (1..=MAX_DIMENSION).contains(&size),
                "{name} is {size}; it must be from 1 to {MAX_DIMENSION}"
            );
        }
        let [columns, rows] = self.device_grid;
        ensure!(
            self.device_grid.iter().all(|side| (1..=MAX_GRID_SIDE).contains(side)),
            "the device grid is {columns}x{rows}; each side must be from 1 to {MAX_GRID_SIDE}"
        );
        Ok(())
    }

    /// M, K and N in tiles, rounded up.
    pub fn tiles(&self) -> [usize; 3] {
        [self.m, self.k, self.n].map(tiles)
    }

    pub fn flop(&self) -> f64 {
        2.0 * self.batch as f64 * self.m as f64 * self.k as f64 * self.n as f64
    }

    /// The weights' bytes on the device, padding and shared exponents included.
    pub fn weight_bytes(&self) -> f64 {
        self.batch as f64 * (tiles(self.k) * tiles(self.n) * self.w_dtype.tile_bytes()) as f64
    }
}
