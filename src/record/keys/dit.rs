//! The keys and results of `dit-block` and `dit-plan`.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::entries;
use super::network::{NetworkKeys, ProjectionConfigs, VariantKeys, variant};
use crate::hardware::{ComputeConfig, DType};
use crate::metrics::{Accuracy, Samples};
use crate::precision::{Findings, Variant};
use crate::record::lossless::present;
use crate::record::{AfterTiming, Keys, Lossless, Times};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DitKeys {
    /// The variant's name and keys, as in a sweep file.
    #[serde(default, deserialize_with = "variant")]
    #[cfg_attr(test, schemars(with = "Map<String, Value>"))]
    pub variant: Lossless<Option<Variant>>,
    #[serde(flatten)]
    pub network: NetworkKeys,
    /// The stages have names such as `block0_cross` and `head`, and are those of the first timestep.
    #[serde(flatten, deserialize_with = "stages")]
    #[cfg_attr(test, schemars(skip))]
    pub stages: IndexMap<String, StageKeys>,
    /// The accuracy at each timestep. The row's own stages are those of the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timesteps: Option<Vec<TimestepKeys>>,
}

fn stages<'de, D: Deserializer<'de>>(keys: D) -> Result<IndexMap<String, StageKeys>, D::Error> {
    Ok(entries(&Map::deserialize(keys)?, |name| name.starts_with("block") || name == "head"))
}

/// One block or the head. Its accuracy leaves out the padding rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StageKeys {
    /// The predicted time in one denoising step.
    pub predicted_us: Option<f64>,
    /// The predicted time of the context's K and V, which are computed once for all steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hoisted_predicted_us: Option<f64>,
    /// The program configs that are not ttnn's own choice.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub configs: ProjectionConfigs,
    #[serde(flatten)]
    pub outcome: Option<StageOutcome>,
}

/// A stage has these once it has run.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StageOutcome {
    #[serde(flatten)]
    pub score: StageScore,
    /// The fastest measured sample of eager calls.
    pub eager_block_us: Option<f64>,
    /// The fastest measured sample of a replayed trace.
    pub trace_block_us: Option<f64>,
    /// The median of `trace_samples`.
    pub trace_us: Option<f64>,
    /// The median of `eager_samples`.
    pub eager_us: Option<f64>,
    /// The measured samples of a replayed trace.
    pub trace_samples: Option<Samples>,
    /// The measured samples of eager calls.
    pub eager_samples: Option<Samples>,
    #[serde(flatten)]
    pub after_timing: AfterTiming,
}

impl StageOutcome {
    pub fn new(score: StageScore, times: Times, after_timing: AfterTiming) -> Self {
        let Times { trace_us, eager_us, trace_samples, eager_samples, .. } = times;
        let fastest =
            |samples: &Option<Samples>| samples.as_ref()?.us.iter().copied().reduce(f64::min);
        Self {
            score,
            eager_block_us: fastest(&eager_samples),
            trace_block_us: fastest(&trace_samples),
            trace_us,
            eager_us,
            trace_samples,
            eager_samples,
            after_timing,
        }
    }
}

/// A stage's outputs are compared with the golden on the rows that are not padding.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StageScore {
    /// The accuracy of the output, without padding rows.
    pub out_vs_fp32_golden: Accuracy,
    /// The accuracy of the output minus the input. This removes the residual, which inflates PCC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_minus_in_vs_fp32_golden: Option<Accuracy>,
    /// The accuracy of the attention branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attn_out_vs_fp32_golden: Option<Accuracy>,
    /// The accuracy of the feed-forward branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ff_out_vs_fp32_golden: Option<Accuracy>,
    /// The output's PCC against the taps of `--golden-bf16`.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub out_vs_official_bf16_run_pcc: Option<Option<f64>>,
    /// Whether the padding rows are all finite. If not, the variant is `inaccurate`.
    pub pad_rows_finite: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TimestepKeys {
    pub timestep: u32,
    /// The accuracy of the worst stage among those that the gate judges.
    pub accuracy: Accuracy,
    /// The accuracy of each stage at this timestep.
    pub stages: IndexMap<String, StageScore>,
}

impl DitKeys {
    /// Returns the stages that have run.
    pub fn outcomes(&self) -> impl Iterator<Item = (&String, &StageOutcome)> {
        self.stages.iter().filter_map(|(name, stage)| Some((name, stage.outcome.as_ref()?)))
    }
}

impl VariantKeys for DitKeys {
    fn set_variant(&mut self, variant: &Variant) {
        self.variant = Some(variant.clone()).into();
    }

    fn network(&mut self) -> &mut NetworkKeys {
        &mut self.network
    }
}

impl Keys for DitKeys {
    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        self.variant.as_ref()?.uniform_precision()
    }

    fn settings(&self) -> Value {
        crate::record::fields(&self.variant).into()
    }

    fn is_extrapolated(&self) -> bool {
        self.network.extrapolated.is_some()
    }

    fn caution(&self) -> Option<String> {
        self.network.verification.as_ref()?.caution()
    }

    fn taps(&self) -> Vec<(String, Accuracy)> {
        let taps = self.outcomes().flat_map(|(stage, StageOutcome { score, .. })| {
            [
                ("attn_out", score.attn_out_vs_fp32_golden.as_ref()),
                ("ff_out", score.ff_out_vs_fp32_golden.as_ref()),
                ("out_minus_in", score.out_minus_in_vs_fp32_golden.as_ref()),
                ("out", Some(&score.out_vs_fp32_golden)),
            ]
            .map(|(tap, accuracy)| Some((format!("{stage}.{tap}"), accuracy?.clone())))
        });
        taps.flatten().collect()
    }

    /// These are the fastest samples, since the Python script keeps no other figure.
    fn stage_times(&self) -> Vec<(String, Times)> {
        let times = |(name, outcome): (&String, &StageOutcome)| {
            let times = Times {
                predicted_us: self.stages[name].predicted_us,
                trace_us: outcome.trace_block_us,
                eager_us: outcome.eager_block_us,
                trace_samples: outcome.trace_samples.clone(),
                eager_samples: outcome.eager_samples.clone(),
            };
            (name.clone(), times)
        };
        self.outcomes().map(times).collect()
    }
}

/// The checks of the f64 reference, the model, and each variant's row as `variant_NAME`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DitResults {
    #[serde(flatten)]
    pub reference: Option<ReferenceFindings>,
    /// The DiT's sizes, and the part of it that ran.
    pub model: Option<ModelSummary>,
    /// The seconds that loading the model and computing its reference took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_s: Option<f64>,
    /// What the search of `dit-plan` tried and chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<Map<String, Value>>"))]
    pub plan: Option<Findings>,
}

/// The f64 reference is itself checked, against the user's taps.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReferenceFindings {
    /// The checks of the f64 reference against the user's taps.
    pub cpu_reference_vs_golden: IndexMap<String, ReferenceCheck>,
    pub input_bf16_rounding_pcc_x0: Option<f64>,
    pub input_bf16_rounding_pcc_enc: Option<f64>,
    /// The PCC that is left at each block's output if only its inputs are rounded to bf16.
    #[serde(default)]
    pub fp32_ref_on_bf16_inputs_vs_golden: IndexMap<String, Option<f64>>,
    /// The taps that the reference misses, which fails the run.
    pub mismatched_taps: Option<Vec<String>>,
}

impl ReferenceFindings {
    /// A report that does not list the taps was held to the limits here.
    pub fn mismatches(&self) -> Vec<String> {
        let misses = |check: &ReferenceCheck| {
            matches!(check, ReferenceCheck::Tap(tap) if tap.non_finite.is_some()
                && (tap.pcc.is_some_and(|pcc| pcc <= 0.99999) || tap.rel_l2.is_none_or(|error| error > 0.005)))
        };
        let missed = self.cpu_reference_vs_golden.iter().filter(|(_, check)| misses(check));
        self.mismatched_taps.clone().unwrap_or_else(|| missed.map(|(tap, _)| tap.clone()).collect())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum ReferenceCheck {
    /// A mask leaves this many keys visible.
    VisibleKeys(usize),
    /// A run with a deliberately wrong mask reaches this PCC.
    Control(Option<f64>),
    Tap(Accuracy),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ModelSummary {
    pub architecture: Map<String, Value>,
    pub rows: usize,
    pub context_tokens: usize,
    pub blocks: String,
    pub chain: bool,
    pub timesteps: Option<Vec<u32>>,
    pub stages: Vec<String>,
}
