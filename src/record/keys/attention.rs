//! The keys of `attention`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AttentionShape, Verification};
use crate::hardware::{ComputeConfig, DType, Fidelity, Grid};
use crate::record::{AfterTiming, Keys, TimedOperation, fields};

/// The cases of one problem share a reference, and compete for one winner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AttentionProblem {
    pub shape: AttentionShape,
    /// Neighbouring heads share their keys and values if there are fewer of these than heads.
    pub kv_heads: usize,
    pub causal: bool,
}

impl AttentionProblem {
    /// Returns the shapes of q, k and v as ttnn is given them. It pads and masks a ragged sequence itself.
    pub fn input_shapes(&self) -> [[usize; 4]; 3] {
        let Self { shape, kv_heads, .. } = *self;
        let kv = [1, kv_heads, shape.kv_seq, shape.padded_head_dim()];
        [[1, shape.heads, shape.seq, shape.padded_head_dim()], kv, kv]
    }

    /// Counts the work of the two products, for the keys that each query sees.
    pub fn flop(&self) -> f64 {
        let seq = self.shape.seq as f64;
        4.0 * self.shape.scores() as f64
            * self.shape.head_dim as f64
            * if self.causal { (seq + 1.0) / (2.0 * seq) } else { 1.0 }
    }
}

impl fmt::Display for AttentionProblem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.shape)?;
        if self.kv_heads != self.shape.heads {
            write!(formatter, "_kv{}", self.kv_heads)?;
        }
        formatter.write_str(if self.causal { "_causal" } else { "" })
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AttentionKeys {
    #[serde(flatten)]
    pub shape: AttentionShape,
    /// The heads of K and V, which neighbouring heads share. Without this key, each head has its
    /// own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_heads: Option<usize>,
    /// Whether a query sees only the keys up to its own. Without this key, it sees all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causal: Option<bool>,
    /// The sweep's group that the shape belongs to.
    pub group: String,
    /// True for `host_flash`, which the host computes to check the reference. It cannot win, and
    /// its settings are null.
    pub baseline: bool,
    /// The format of K and V.
    pub kv_dtype: Option<DType>,
    pub fidelity: Option<Fidelity>,
    /// Whether sums are accumulated in 32 bits.
    pub fp32_acc: Option<bool>,
    /// The queries in a chunk.
    pub q_chunk: Option<usize>,
    /// The keys in a chunk.
    pub k_chunk: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub math_approx_mode: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exp_approx_mode: Option<bool>,
    /// The cosine similarity with the reference.
    pub cosine: Option<f64>,
    /// Whether a second run on the same buffers gave the same bits. If not, the case is
    /// `inaccurate`.
    pub repeatable: Option<bool>,
    #[serde(flatten)]
    pub verification: Option<Verification>,
    #[serde(flatten)]
    pub after_timing: AfterTiming,
    #[serde(flatten)]
    pub checked: Option<CheckedPart>,
    /// The measured rate of the two products, without padding or the scores that `causal` hides.
    pub tflops: Option<f64>,
    /// The same rate as `tflops`, from `predicted_us`.
    pub predicted_tflops: Option<f64>,
}

/// The part of a shape that was scored.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckedPart {
    /// How many heads were scored.
    pub checked_heads: usize,
    /// How many queries were scored.
    pub checked_seq: usize,
}

impl AttentionKeys {
    fn problem(&self) -> AttentionProblem {
        let (shape, causal) = (self.shape, self.causal == Some(true));
        AttentionProblem { shape, kv_heads: self.kv_heads.unwrap_or(shape.heads), causal }
    }

    /// Names the approximate modes that are on.
    pub fn approximations(&self) -> Vec<&'static str> {
        let modes = [(self.math_approx_mode, "math"), (self.exp_approx_mode, "exp")];
        modes.into_iter().filter_map(|(on, name)| on?.then_some(name)).collect()
    }
}

impl Keys for AttentionKeys {
    fn is_baseline(&self) -> bool {
        self.baseline
    }

    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        Some((self.kv_dtype?, ComputeConfig::new(self.fidelity?, self.fp32_acc?)))
    }

    fn operation(&self, _: Grid) -> Option<TimedOperation> {
        Some(TimedOperation::Attention(self.problem(), self.kv_dtype?))
    }

    fn settings(&self) -> Value {
        let AttentionShape { heads, seq, head_dim, kv_seq } = self.shape;
        let mut settings = fields(json!({
            "heads": heads, "seq": seq, "kv_seq": kv_seq, "head_dim": head_dim,
            "kv_dtype": self.kv_dtype, "fidelity": self.fidelity, "fp32_acc": self.fp32_acc,
            "q_chunk": self.q_chunk, "k_chunk": self.k_chunk,
        }));
        let newer = fields(json!({
            "kv_heads": self.kv_heads, "causal": self.causal,
            "math_approx_mode": self.math_approx_mode, "exp_approx_mode": self.exp_approx_mode,
        }));
        settings.extend(newer.into_iter().filter(|(_, value)| !value.is_null()));
        settings.into()
    }

    /// The timing model was fitted to no causal attention.
    fn is_extrapolated(&self) -> bool {
        self.causal == Some(true) && !self.baseline
    }

    fn caution(&self) -> Option<String> {
        self.verification.as_ref()?.caution()
    }
}

impl AsMut<AfterTiming> for AttentionKeys {
    fn as_mut(&mut self) -> &mut AfterTiming {
        &mut self.after_timing
    }
}
