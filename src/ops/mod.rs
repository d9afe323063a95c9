//! ttnn's operations. Each has one module that says all there is to know of it without a device.

mod activation;
mod add;
mod concat;
mod concat_heads;
mod cost;
mod exact;
pub mod matmul;
mod movement;
mod mul;
mod norm;
mod permute;
mod qkv_heads;
mod reshape;
mod rotary;
mod sdpa;
mod signature;
mod slice;
mod to_memory;
mod typecast;

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::cost::Work;
pub use self::cost::dram_stream_us;
pub use self::exact::{Exact, Matrix, mapped, narrow, times, widen};
pub use self::norm::Norm;
pub use self::signature::{Inputs, Roles, Signature};
use crate::hardware::{Activation, Card, Grid, Spec};
use crate::names;
use crate::tensor::Tensor;

/// A tensor's values as the device would hold them.
#[derive(Clone)]
pub struct Held {
    pub tensor: Arc<Tensor>,
    /// Where each tile column stands in the whole weight, if this is a sample of one.
    pub tile_columns: Option<Vec<usize>>,
}

impl std::ops::Deref for Held {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

/// One ttnn call. The methods after `outputs` may assume inputs that it has accepted.
pub trait Operation {
    /// ttnn's name for the call.
    fn name(&self) -> &'static str;

    /// The keys that ttnn fills in if a call on `x` leaves them out.
    fn defaults(_x: &Spec) -> Value
    where
        Self: Sized,
    {
        Value::Null
    }

    /// The names that vector files give its inputs.
    fn roles(&self) -> Roles {
        Roles::ONLY_X
    }

    /// The inputs of a typical call whose first is `x`.
    fn typical_inputs(&self, x: &Spec) -> Vec<Spec> {
        vec![x.clone(); self.roles().required.len()]
    }

    /// Turns standard normal `noise` into typical values of the input at `role`.
    fn typical_values(&self, _role: usize, noise: Tensor) -> Tensor {
        noise
    }

    /// Whether its work on sharded inputs is modelled.
    fn takes_shards(&self) -> bool {
        false
    }

    /// What it returns for these inputs, or how they do not fit together.
    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>>;

    /// The L1 address at which a core's circular buffers end, or why ttnn refuses the call.
    fn check(&self, types: &Signature, _grid: Grid) -> Result<u64, String> {
        types.streaming_buffers_end()
    }

    /// Its predicted time, by default that of a simple elementwise call. A call that makes no sense
    /// has none.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        Some(Work::elementwise(types, card.op_timing.tile_cycles, grid).us(card))
    }

    /// How the call lies outside the measurements that its time was fitted to.
    fn extrapolated(&self, _card: &Card) -> Option<String> {
        None
    }

    /// How the call lies outside what was compared with the simulator.
    fn unverified(&self, _types: &Signature) -> Option<String> {
        None
    }

    /// The bits that the device returns.
    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>>;

    /// A hash of the settings that decide its bits, if many settings share the same bits.
    fn arithmetic_key(&self) -> Option<u64> {
        None
    }

    /// The results in f64.
    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>>;

    /// Carries gradients from its outputs back to its first inputs. The rest are parameters.
    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at_outputs: &[Matrix],
    ) -> Result<Vec<Matrix>>;
}

macro_rules! operations {
    ($($tag:literal => $module:ident::$type:ident),+ $(,)?) => {
        $(pub use self::$module::$type;)+

        /// Any operation, in the form that vector files and the worker's messages share.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "op")]
        #[allow(clippy::large_enum_variant, reason = "a graph has few steps")]
        pub enum Op {
            $(#[serde(rename = $tag)] $type($type),)+
        }

        impl Op {
            fn defaults(tag: &str, x: &Spec) -> Value {
                match tag {
                    $($tag => <$type as Operation>::defaults(x),)+
                    _ => Value::Null,
                }
            }

            /// Every name that `op` may have.
            pub fn tags() -> Vec<&'static str> {
                let functions = Activation::ALL.iter().map(|function| function.name());
                [$($tag),+].into_iter().filter(|&tag| tag != "activation").chain(functions).collect()
            }

            /// Its `op` in a vector file.
            #[allow(unreachable_patterns)]
            pub fn tag(&self) -> &'static str {
                match self {
                    Self::Activate(activate) => activate.function.name(),
                    $(Self::$type(_) => $tag,)+
                }
            }
        }

        impl std::ops::Deref for Op {
            type Target = dyn Operation;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$type(operation) => operation,)+
                }
            }
        }

        $(impl From<$type> for Op {
            fn from(operation: $type) -> Self {
                Self::$type(operation)
            }
        })+
    };
}

operations! {
    "activation" => activation::Activate,
    "add" => add::Add,
    "concat" => concat::Concat,
    "concat_heads" => concat_heads::ConcatHeads,
    "layer_norm" => norm::LayerNorm,
    "matmul" => matmul::Matmul,
    "mul" => mul::Mul,
    "permute" => permute::Permute,
    "qkv_heads" => qkv_heads::QkvHeads,
    "reshape" => reshape::Reshape,
    "rms_norm" => norm::RmsNorm,
    "rotary" => rotary::Rotary,
    "sdpa" => sdpa::Sdpa,
    "slice" => slice::Slice,
    "to_memory" => to_memory::ToMemory,
    "typecast" => typecast::Typecast,
}

impl Op {
    /// Reads the operation that a case names in `op`. An activation goes by its function's name.
    pub fn from_keys(keys: &Map<String, Value>) -> Result<Self> {
        Ok(match keys.get("op").and_then(Value::as_str).map(str::parse) {
            Some(Ok(function)) => Activate { function }.into(),
            _ => Self::deserialize(keys)?,
        })
    }

    /// As [`Self::from_keys`], with ttnn's defaults for a call on `x` where a key is absent or null.
    pub fn with_defaults(keys: &Map<String, Value>, x: &Spec) -> Result<Self> {
        let tag = keys.get("op").and_then(Value::as_str).context("`op` must name an operation")?;
        let known = Self::tags().into_iter().find(|known| names::same(known, tag));
        let tag = known.with_context(|| names::unknown("operation", tag, Self::tags()))?;
        let mut all = Self::defaults(tag, x).as_object().cloned().unwrap_or_default();
        all.extend(keys.clone().into_iter().filter(|(_, value)| !value.is_null()));
        all.insert("op".into(), tag.into());
        Self::from_keys(&all).context(tag.to_string())
    }

    /// The keys that [`Self::from_keys`] reads, with their values.
    pub fn keys(&self) -> Map<String, Value> {
        let mut keys = match (self, serde_json::to_value(self)) {
            (Self::Activate(_), _) => Map::new(),
            (_, keys) => keys.ok().and_then(|keys| keys.as_object().cloned()).unwrap_or_default(),
        };
        keys.insert("op".into(), self.tag().into());
        keys
    }
}
