//! What the views need from the keys that differ between workloads.

use serde::Deserialize;
use serde_json::Value;

use crate::graph::{Projection, Stage};
use crate::hardware::{ComputeConfig, DType, MatmulCase, TILE};
use crate::metrics::Accuracy;
use crate::precision::{Setting, Variant};
use crate::report::ttnn_module::case_of;
use crate::report::{Kind, Report, Row, Times};
use crate::workload::attention::Shape;
use crate::workload::gemm::Method;

const TAP_ENDING: &str = "_vs_fp32_golden";
/// In the order in which a block computes them.
const TAPS: [&str; 4] = ["attn_out", "ff_out", "out_minus_in", "out"];

/// A DiT row's blocks and head, in order. Other rows have none.
fn stages(row: &Row) -> impl Iterator<Item = (&String, &Value)> {
    row.detail.iter().filter(|(_, value)| value.get("out_vs_fp32_golden").is_some())
}

/// The accuracy at each tap, under names such as `block0_cross.attn_out`.
pub fn taps(row: &Row) -> Vec<(String, Accuracy)> {
    let tap = |(stage, figures): (&String, &Value), tap: &str| {
        let accuracy = Accuracy::deserialize(figures.get(format!("{tap}{TAP_ENDING}"))?).ok()?;
        Some((format!("{stage}.{tap}"), accuracy))
    };
    stages(row).flat_map(|stage| TAPS.iter().filter_map(move |name| tap(stage, name))).collect()
}

/// Each stage's times, as the fastest sample: the only figure that the Python script keeps.
pub fn blocks(row: &Row) -> Vec<(String, Times)> {
    let times = |figures: &Value| Times {
        trace_us: figures["trace_block_us"].as_f64(),
        eager_us: figures["eager_block_us"].as_f64(),
        ..Times::deserialize(figures).unwrap_or_default()
    };
    stages(row).map(|(stage, figures)| (stage.clone(), times(figures))).collect()
}

/// The `rel_l2` that a PCC stands for when the gain is 1.
pub fn pcc_error(pcc: f64) -> f64 {
    (2.0 * (1.0 - pcc)).max(0.0).sqrt()
}

fn setting<'a, T: Deserialize<'a>>(row: &'a Row, key: &str) -> Option<T> {
    T::deserialize(row.detail.get(key)?).ok()
}

/// The dtype that the sweep varies (the weights', or attention's keys' and values') and the compute
/// config. A host baseline has neither, nor has a DiT variant that mixes several.
pub fn precision(row: &Row) -> Option<(DType, ComputeConfig)> {
    if let Some(variant) = setting::<Variant>(row, "variant") {
        let is_uniform = variant.overrides.is_empty() && variant.ff_dtype.is_none();
        let Setting { w_dtype, compute, .. } = variant.setting(Stage::Block(0), Projection::Ff1);
        return is_uniform.then_some((w_dtype, compute));
    }
    let dtype = ["w_dtype", "dtype", "kv_dtype"].iter().find_map(|key| setting(row, key))?;
    Some((dtype, ComputeConfig::deserialize(&row.detail).ok()?))
}

/// The one operation that a row times. A DiT's row times many.
pub enum Operation {
    /// With how often it is called: a batched GEMM may take one call for each entry.
    Matmul(MatmulCase, usize),
    Attention(Shape, DType),
}

impl Operation {
    pub fn of(report: &Report, row: &Row) -> Option<Self> {
        match report.kind {
            Kind::PrefillMatmul | Kind::Tune => Some(Self::Matmul(case_of(report, row).ok()?, 1)),
            Kind::BatchedGemm => {
                let size = |key| setting::<usize>(row, key);
                let (dims, entries) = ([size("m")?, size("k")?, size("n")?], size("b")?);
                let (dtype, compute) = precision(row)?;
                let whole = MatmulCase {
                    batch: entries,
                    device_grid: report.device.grid,
                    config: setting(row, "config")?,
                    ..MatmulCase::new(dims, dtype, compute)
                };
                whole.check_limits().ok()?;
                Some(match setting(row, "method")? {
                    Method::Batched => Self::Matmul(whole, 1),
                    Method::PerEntry => Self::Matmul(MatmulCase { batch: 1, ..whole }, entries),
                })
            }
            Kind::Attention => {
                let size = |key| setting(row, key);
                let shape =
                    Shape::new(size("heads")?, size("seq")?, size("head_dim")?, size("kv_seq")?);
                Some(Self::Attention(shape.ok()?, precision(row)?.0))
            }
            Kind::DitBlock => None,
        }
    }

    pub fn flop(&self) -> f64 {
        match self {
            Self::Matmul(case, calls) => case.flop() * *calls as f64,
            Self::Attention(shape, _) => shape.flop(),
        }
    }

    /// The inputs, then the output, each as its dtype and its batch, rows and columns.
    pub fn tensors(&self) -> Vec<(DType, [usize; 3])> {
        match *self {
            Self::Matmul(case @ MatmulCase { batch, m, k, n, .. }, calls) => vec![
                (case.a_dtype, [batch * calls, m, k]),
                (case.w_dtype, [batch * calls, k, n]),
                (case.out_dtype, [batch * calls, m, n]),
            ],
            Self::Attention(Shape { heads, seq, head_dim, kv_seq }, kv_dtype) => {
                let queries = (DType::Bf16, [heads, seq, head_dim]);
                let keys = (kv_dtype, [heads, kv_seq, head_dim]);
                vec![queries, keys, keys, queries]
            }
        }
    }

    /// The least DRAM traffic: each tensor moved once.
    pub fn bytes(&self) -> f64 {
        let bytes = |(dtype, [batch, rows, cols]): (DType, [usize; 3])| {
            let factors = [batch, rows.div_ceil(TILE), cols.div_ceil(TILE), dtype.tile_bytes()];
            factors.iter().map(|&factor| factor as f64).product::<f64>()
        };
        self.tensors().into_iter().map(bytes).sum()
    }
}
