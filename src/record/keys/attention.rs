//! The keys of `attention`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AttentionShape, Verification};
use crate::hardware::{ComputeConfig, Fidelity, Format, Grid};
use crate::record::{AfterTiming, Keys, Operation};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct AttentionKeys {
    #[serde(flatten)]
    pub shape: AttentionShape,
    pub group: String,
    /// A baseline is computed on the host. It cannot win, and the next five keys are null for it.
    pub baseline: bool,
    pub kv_dtype: Option<Format>,
    pub fidelity: Option<Fidelity>,
    pub fp32_acc: Option<bool>,
    pub q_chunk: Option<usize>,
    pub k_chunk: Option<usize>,
    pub cosine: Option<f64>,
    /// This says whether a second run gave the same bits.
    pub repeatable: Option<bool>,
    #[serde(flatten)]
    pub verification: Option<Verification>,
    #[serde(flatten)]
    pub after_timing: AfterTiming,
    #[serde(flatten)]
    pub checked: Option<CheckedPart>,
    pub tflops: Option<f64>,
    pub predicted_tflops: Option<f64>,
}

/// This many heads and queries were scored.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct CheckedPart {
    pub checked_heads: usize,
    pub checked_seq: usize,
}

impl AttentionKeys {
    pub fn unverified(&self) -> Option<&str> {
        self.verification.as_ref()?.unverified.as_deref()
    }
}

impl Keys for AttentionKeys {
    fn is_baseline(&self) -> bool {
        self.baseline
    }

    fn precision(&self) -> Option<(Format, ComputeConfig)> {
        Some((self.kv_dtype?, ComputeConfig::new(self.fidelity?, self.fp32_acc?)))
    }

    fn operation(&self, _: Grid) -> Option<Operation> {
        Some(Operation::Attention(self.shape, self.kv_dtype?))
    }

    fn settings(&self) -> Value {
        let AttentionShape { heads, seq, head_dim, kv_seq } = self.shape;
        json!({
            "heads": heads, "seq": seq, "kv_seq": kv_seq, "head_dim": head_dim,
            "kv_dtype": self.kv_dtype, "fidelity": self.fidelity, "fp32_acc": self.fp32_acc,
            "q_chunk": self.q_chunk, "k_chunk": self.k_chunk,
        })
    }

    fn caution(&self) -> Option<String> {
        Some(format!("not verified: {}", self.unverified()?))
    }
}

impl AsMut<AfterTiming> for AttentionKeys {
    fn as_mut(&mut self) -> &mut AfterTiming {
        &mut self.after_timing
    }
}
