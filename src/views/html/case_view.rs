//! What the page's script is told about one case.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use crate::hardware::{DType, Fidelity, Matmul, Placement};
use crate::metrics::Accuracy;
use crate::record::words::joined;
use crate::record::{AnyKeys, Keys, Report, Row, Status, TimedOperation};
use crate::views::export::ttnn;

#[derive(Serialize)]
pub(super) struct CaseView<'a> {
    id: &'a str,
    shape: &'a str,
    status: Status,
    remark: Option<String>,
    winner: bool,
    baseline: bool,
    dtype: Option<DType>,
    fidelity: Option<Fidelity>,
    accumulation: Option<&'static str>,
    #[serde(flatten)]
    matmul: Option<Value>,
    #[serde(flatten)]
    model: Option<Value>,
    time: Option<f64>,
    is_eager: bool,
    is_extrapolated: bool,
    tflops: Option<f64>,
    intensity: Option<f64>,
    error: Option<f64>,
    pcc: Option<f64>,
    gain: Option<f64>,
    #[serde(flatten)]
    losses: IndexMap<String, f64>,
    taps: Vec<(String, f64)>,
    /// The page offers these two for copying.
    config: Value,
    python: Option<String>,
}

impl<'a> CaseView<'a> {
    pub fn of(
        report: &Report,
        row: &'a Row,
        winner: bool,
        error: impl Fn(&Accuracy) -> Option<f64>,
    ) -> Self {
        let operation = row.keys.operation(report.device.grid);
        let (time, precision) =
            (row.keys.profiled_us().or(report.time_if_run(row)), row.keys.precision());
        let matmul = match &operation {
            Some(TimedOperation::Matmul(case, _)) => Some(case),
            _ => None,
        };
        let operation = operation.as_ref().filter(|operation| operation.flop() > 0.0);
        let to_copy = row.keys.suggestion().map(|suggestion| &suggestion.case).or(matmul);
        let tap = |(name, accuracy): (String, Accuracy)| Some((name, error(&accuracy)?));
        Self {
            id: &row.id,
            shape: &row.shape,
            status: row.status,
            remark: remark(row),
            winner,
            baseline: row.keys.is_baseline(),
            dtype: precision.map(|(dtype, _)| dtype),
            fidelity: precision.map(|(_, compute)| compute.fidelity),
            accumulation: precision
                .map(|(_, compute)| if compute.fp32_acc { "fp32" } else { "bf16" }),
            matmul: matmul.map(matmul_columns),
            model: match &*row.keys {
                AnyKeys::Model(keys) => Some(json!({
                    "variant": keys.variant,
                    "operations": keys.predicted_us_by_operation,
                    "parts": keys.predicted_us_by_part,
                    "action_groups": keys.action_groups,
                })),
                _ => None,
            },
            time,
            is_eager: report.judged_basis() == "measured" && report.time_key(row) == "eager_us",
            is_extrapolated: !report.is_measured() && row.keys.is_extrapolated(),
            tflops: operation.zip(time).map(|(operation, us)| operation.flop() / us / 1e6),
            intensity: operation.map(|operation| operation.flop() / operation.bytes()),
            error: error(&row.accuracy),
            pcc: row.accuracy.pcc,
            gain: row.accuracy.gain,
            losses: row.keys.losses().into_iter().collect(),
            taps: row.keys.taps().into_iter().filter_map(tap).collect(),
            config: to_copy.map_or_else(|| row.keys.settings(), |case| json!(case)),
            python: to_copy.map(ttnn::snippet),
        }
    }
}

/// The placement names only the tensors that are not interleaved in DRAM.
fn matmul_columns(case: &Matmul) -> Value {
    let roles = ["a", "w", "out"].into_iter().zip(case.memory.all());
    let moved: Vec<_> = (roles.filter(|&(_, placement)| placement != Placement::Dram))
        .map(|(role, placement)| format!("{role}: {placement}"))
        .collect();
    json!({
        "placement": if moved.is_empty() { Placement::Dram.to_string() } else { moved.join(", ") },
        "out_dtype": case.out_dtype,
        "fused_activation": case.fused_activation,
    })
}

/// Lists whatever should make a reader doubt the row.
fn remark(row: &Row) -> Option<String> {
    let ties = row.on_card.tied_with.len();
    let remarks = [
        row.error.clone(),
        row.keys.caution(),
        (ties > 0).then(|| format!("tied in time with {ties} more")),
        row.keys.is_baseline().then(|| "for comparison only".into()),
    ];
    joined(remarks.into_iter().flatten(), "; ")
}
