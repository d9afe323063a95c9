//! The keys of `batched-gemm`.

use serde::{Deserialize, Serialize};

use crate::hardware::{ComputeConfig, DType, Grid, Matmul, MatmulConfig};
use crate::named_enum;
use crate::record::{AfterTiming, Keys, TimedOperation};

named_enum! {
    /// The layout is the order of the input's and the output's dimensions in memory.
    pub enum Layout as "layout" {
        Bmn = "bmn",
        Mbn = "mbn",
    }
}

named_enum! {
    /// A method is a way to run the products in ttnn.
    pub enum Method as "method" {
        /// One `matmul` covers the whole batch, with ttnn's own config.
        Batched = "batched",
        /// Each entry gets a slice and a tuned matmul, and one concatenation joins them.
        PerEntry = "per_entry" | "per-entry",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GemmKeys {
    /// The order of the input's and the output's dimensions in memory.
    pub layout: Layout,
    /// The number of products of `[m, k]` by `[n, k]` transposed.
    pub b: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The weights' dtype. Inputs and outputs are bf16.
    pub dtype: DType,
    /// `batched` is one matmul over the whole batch, with ttnn's own config. `per_entry` is a slice
    /// and a tuned matmul for each entry, then one concatenation.
    pub method: Method,
    pub config: MatmulConfig,
    /// The work of all the products, in 10^9 operations.
    pub gflop: Option<f64>,
    /// The share of elements outside rtol = atol = 0.01 of the exact product, rounded to bf16.
    pub err: Option<f64>,
    /// How many tiles of the output were scored.
    pub tiles_scored: Option<usize>,
    /// How many tiles the output has.
    pub tiles_total: Option<usize>,
    #[serde(flatten)]
    pub compute: ComputeConfig,
    #[serde(flatten)]
    pub after_timing: AfterTiming,
    #[serde(flatten)]
    pub rates: GemmRates,
}

/// Each time gives a rate in TFLOPS and one in TB/s.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GemmRates {
    /// TFLOP/s from `trace_us`.
    pub tflops_trace: Option<f64>,
    /// TB/s from `trace_us`, counting each input, weight and output element once.
    pub tbs_trace: Option<f64>,
    /// TFLOP/s from `eager_us`.
    pub tflops_eager: Option<f64>,
    /// TB/s from `eager_us`, counted as for `tbs_trace`.
    pub tbs_eager: Option<f64>,
    /// TFLOP/s from `predicted_us`.
    pub predicted_tflops: Option<f64>,
    /// TB/s from `predicted_us`, counted as for `tbs_trace`.
    pub predicted_tbs: Option<f64>,
}

impl Keys for GemmKeys {
    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        Some((self.dtype, self.compute))
    }

    fn operation(&self, device_grid: Grid) -> Option<TimedOperation> {
        let one = Matmul::new([self.m, self.k, self.n], self.dtype, self.compute);
        let one = Matmul { device_grid, config: self.config, ..one };
        let whole = Matmul { batch: self.b, ..one };
        whole.check_limits().ok()?;
        Some(match self.method {
            Method::Batched => TimedOperation::Matmul(whole, 1),
            Method::PerEntry => TimedOperation::Matmul(one, self.b),
        })
    }
}

impl AsMut<AfterTiming> for GemmKeys {
    fn as_mut(&mut self) -> &mut AfterTiming {
        &mut self.after_timing
    }
}
