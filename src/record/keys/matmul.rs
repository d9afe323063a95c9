//! The keys of `prefill-matmul` and `tune`.

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Speedups, TuneKeys};
use crate::hardware::{ComputeConfig, DType, Grid, Matmul, MatmulConfig, Placement, ShardSpec};
use crate::ops::matmul::Bound;
use crate::record::{AfterTiming, AnyKeys, Keys, Report, Row, TimedOperation, fields};
use crate::tensor::distribution::Distribution;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MatmulKeys {
    /// The sweep's group that the shape belongs to.
    pub group: String,
    /// The shape's name in its group.
    pub name: String,
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "Matmul"))]
    pub case: ListedCase,
    /// The name of the config, such as `mcast2d:full:ibw8`.
    pub variant: String,
    /// The config that ttnn chooses for `auto`.
    pub resolved_config: Option<MatmulConfig>,
    /// How the inputs were made up, or null if the activations came from a file.
    pub distribution: Option<Distribution>,
    /// The work of one call, in 10^9 operations.
    pub gflop: Option<f64>,
    /// The size of the weights in their dtype.
    #[serde(rename = "weight_MB")]
    pub weight_mb: Option<f64>,
    /// Where a core's circular buffers end.
    pub l1_bytes: Option<u64>,
    /// How much of each core's L1 tensors hold: the case's own, and `l1_taken`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub l1_tensor_bytes: Option<u64>,
    /// The shards that sharded activations get where the case states none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_a_shard: Option<ShardSpec>,
    /// What limits the predicted speed: `math`, `dram`, `noc`, or `step`, the fixed cost of each K
    /// step.
    pub bound: Option<Bound>,
    /// The size, kernel or setting that lies outside the data that the timing model was fitted to.
    pub extrapolated: Option<String>,
    /// A hazard in a config that ttnn accepts. Such a case cannot win.
    pub warning: Option<String>,
    /// How many tiles of the output were scored.
    pub tiles_scored: Option<usize>,
    /// How many tiles the output has.
    pub tiles_total: Option<usize>,
    #[serde(flatten)]
    pub tune: Option<TuneKeys>,
    /// Whether the reference was all zero, so that the accuracy says nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub zero_reference: bool,
    #[serde(flatten)]
    pub after_timing: AfterTiming,
    #[serde(flatten)]
    pub rates: MatmulRates,
    #[serde(flatten)]
    pub speedups: Option<Speedups>,
    /// With `tune --model`, how often the model runs the shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<Option<usize>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MatmulRates {
    /// TFLOP/s from `trace_us`.
    pub tflops_trace: Option<f64>,
    /// That rate as a percentage of the whole grid's peak at the case's fidelity.
    pub pct_peak_trace: Option<f64>,
    /// TFLOP/s from `eager_us`.
    pub tflops_eager: Option<f64>,
    /// The GB/s at which the weights are read, from `trace_us`.
    pub weight_gbs_trace: Option<f64>,
}

/// A row lists its matmul as the Python script did: `family` stands beside `config`, which also
/// describes the cores.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "Map<String, Value>", try_from = "Map<String, Value>")]
pub struct ListedCase {
    pub matmul: Matmul,
    pub layout: Option<String>,
    pub cores_used: Option<usize>,
    /// The script gives no config for a case that failed early. `auto` then stands in for it.
    pub config_error: Option<String>,
}

impl From<ListedCase> for Map<String, Value> {
    fn from(ListedCase { matmul, layout, cores_used, .. }: ListedCase) -> Self {
        let mut config = fields(json!({ "layout": layout }));
        config.extend(fields(matmul.config));
        config.insert("cores_used".into(), json!(cores_used));
        config.retain(|key, value| key != "family" && !value.is_null());
        let mut keys = fields(matmul);
        keys.extend(fields(json!({ "config": config, "family": matmul.config.family() })));
        keys
    }
}

impl TryFrom<Map<String, Value>> for ListedCase {
    type Error = anyhow::Error;

    fn try_from(keys: Map<String, Value>) -> Result<Self> {
        let mut json = Value::Object(keys);
        let layout = json["config"]["layout"].as_str().map(String::from);
        let cores_used = usize::deserialize(&json["config"]["cores_used"]).ok();
        let mut config_error = None;
        let matmul = Matmul::from_json(&json).or_else(|error| {
            config_error = Some(format!("{error:#}"));
            (json["family"], json["config"]) = (json!("auto"), json!({}));
            Matmul::from_json(&json)
        })?;
        Ok(Self { matmul, layout, cores_used, config_error })
    }
}

impl MatmulKeys {
    /// Returns the matmul as it ran on a card with this grid.
    pub fn matmul(&self, device_grid: Grid) -> Result<Matmul> {
        match &self.case.config_error {
            Some(error) => Err(anyhow!("{error}")),
            None => Ok(Matmul { device_grid, ..self.case.matmul }),
        }
    }
}

impl Report {
    /// Returns the matmul that one of this report's rows ran.
    pub fn matmul(&self, row: &Row) -> Result<Matmul> {
        match &*row.keys {
            AnyKeys::Matmul(keys) => keys.matmul(self.device.grid),
            AnyKeys::Unread(keys) => Err(anyhow!("{}", keys.reason)),
            _ => bail!("a {} report holds no single matmuls", self.kind),
        }
        .map_err(|error| error.context(format!("case {}", row.id)))
    }
}

impl Keys for MatmulKeys {
    fn is_baseline(&self) -> bool {
        self.tune.as_ref().is_some_and(|tune| tune.baseline)
    }

    fn is_hazard(&self) -> bool {
        self.warning.is_some()
    }

    fn is_chosen(&self) -> bool {
        self.speedups.as_ref().is_some_and(|speedups| speedups.winner)
    }

    fn conversion_us(&self) -> f64 {
        self.tune.as_ref().and_then(|tune| tune.conversion_us).unwrap_or(0.0)
    }

    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        Some((self.case.matmul.w_dtype, self.case.matmul.compute))
    }

    fn operation(&self, grid: Grid) -> Option<TimedOperation> {
        Some(TimedOperation::Matmul(self.matmul(grid).ok()?, 1))
    }

    fn settings(&self) -> Value {
        json!(self.variant)
    }

    fn is_extrapolated(&self) -> bool {
        self.extrapolated.is_some()
    }

    fn caution(&self) -> Option<String> {
        Some(format!("warning: {}", self.warning.as_ref()?))
    }
}

impl AsMut<AfterTiming> for MatmulKeys {
    fn as_mut(&mut self) -> &mut AfterTiming {
        &mut self.after_timing
    }
}

/// Returns an id such as `llm/qkv/128x2048x4096/bfp8/HiFi2_fp32acc/mcast2d:full:ibw8`. What is at
/// its default is left out, so that a new axis changes no old id. `--memory` gives the `preset`.
pub fn case_id(shape: &str, case: &Matmul, variant: &str, preset: Placement) -> String {
    let activations =
        if case.a_dtype == DType::Bf16 { String::new() } else { format!("_a-{}", case.a_dtype) };
    let others: String =
        other_settings(case, preset).iter().map(|word| format!("{word}/")).collect();
    format!("{shape}/{}{activations}/{}/{others}{variant}", case.w_dtype, case.compute.label())
}

/// Names the output's dtype, the approximation and the placements, where they are not the default.
pub fn other_settings(case: &Matmul, preset: Placement) -> Vec<String> {
    let mut words = Vec::new();
    words.extend((case.out_dtype != DType::Bf16).then(|| format!("out-{}", case.out_dtype)));
    words.extend(case.compute.math_approx_mode.then(|| "approx".into()));
    for (role, placement) in ["a", "w", "out"].into_iter().zip(case.memory.all()) {
        words.extend((placement != preset).then(|| format!("{role}-{placement}")));
    }
    words.extend(case.a_shard.map(
        |ShardSpec { grid: [x, y], shape: [height, width], col_major }| {
            format!("shard-{height}x{width}-on-{x}x{y}{}", if col_major { "_T" } else { "" })
        },
    ));
    words.extend((case.l1_taken > 0).then(|| format!("taken-{}", case.l1_taken)));
    words
}
