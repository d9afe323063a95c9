//! The keys of `op`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Verification;
use crate::hardware::{ComputeConfig, DType, Fidelity, Grid, Memory, Placement, ShardSpec, Spec};
use crate::record::{AfterTiming, Keys, TimedOperation};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OpKeys {
    /// The operation's name.
    pub op: String,
    /// The format of the activations. Weights and tables are bf16.
    pub dtype: DType,
    /// Where the activations lie. Weights and tables are in DRAM.
    pub placement: Placement,
    /// The math fidelity, or null if the operation has none.
    pub fidelity: Option<Fidelity>,
    /// Whether sums are accumulated in 32 bits, or null if the operation has no such setting.
    pub fp32_acc: Option<bool>,
    /// ttnn's `math_approx_mode`, or null if the operation has none.
    pub math_approx_mode: Option<bool>,
    /// All the operation's own keys, as `predict` reads them.
    pub call: Map<String, Value>,
    /// The inputs in the order of the operation's roles, with null for one that is left out.
    pub inputs: Vec<Option<TensorKeys>>,
    pub outputs: Vec<TensorKeys>,
    /// How the call lies outside the data that the timing model was fitted to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extrapolated: Option<String>,
    #[serde(flatten)]
    pub verification: Option<Verification>,
    #[serde(flatten)]
    pub after_timing: AfterTiming,
}

/// A tensor on the device.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TensorKeys {
    pub shape: Vec<usize>,
    #[serde(default)]
    pub dtype: DType,
    #[serde(default)]
    pub memory: Placement,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardSpec>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub row_major: bool,
}

impl From<&Spec> for TensorKeys {
    fn from(spec: &Spec) -> Self {
        let Spec { shape, format: dtype, memory, row_major } = spec.clone();
        Self { shape, dtype, memory: memory.placement, shard: memory.shard, row_major }
    }
}

impl TensorKeys {
    pub fn spec(&self) -> anyhow::Result<Spec> {
        Spec::check_shape(&self.shape)?;
        anyhow::ensure!(
            !self.row_major || !self.dtype.is_block(),
            "{} lies only in tiles",
            self.dtype
        );
        let memory = Memory { placement: self.memory, shard: self.shard };
        memory.check()?;
        let tiled = Spec::new(self.shape.clone(), self.dtype).placed(memory);
        Ok(Spec { row_major: self.row_major, ..tiled })
    }
}

impl Keys for OpKeys {
    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        Some((self.dtype, ComputeConfig::new(self.fidelity?, self.fp32_acc?)))
    }

    fn operation(&self, _: Grid) -> Option<TimedOperation> {
        let tensors = self.inputs.iter().flatten().chain(self.outputs.first());
        let specs = tensors.map(|tensor| tensor.spec().ok()).collect::<Option<_>>()?;
        Some(TimedOperation::Other(self.op.clone(), specs))
    }

    /// Returns a line that `predict` takes.
    fn settings(&self) -> Value {
        let mut line = self.call.clone();
        line.insert("inputs".into(), json!(self.inputs));
        line.into()
    }

    fn is_extrapolated(&self) -> bool {
        self.extrapolated.is_some()
    }

    fn caution(&self) -> Option<String> {
        self.verification.as_ref()?.caution()
    }
}

impl AsMut<AfterTiming> for OpKeys {
    fn as_mut(&mut self) -> &mut AfterTiming {
        &mut self.after_timing
    }
}
