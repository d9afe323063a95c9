//! The list of operations, and how a case names one.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Operation;
use crate::hardware::{Activation, Spec};
use crate::names;

macro_rules! operations {
    ($($tag:literal => $module:ident::$type:ident),+ $(,)?) => {
        $(pub use super::$module::$type;)+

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
    "add" => binary::Add,
    "arange" => create::Arange,
    "clone" => clone::CloneAs,
    "concat" => concat::Concat,
    "concat_heads" => heads::ConcatHeads,
    "concat_heads_decode" => heads::ConcatHeadsDecode,
    "divide" => binary::Divide,
    "embedding" => embedding::Embedding,
    "fill_cache" => cache::FillCache,
    "full" => create::Full,
    "full_like" => fill::Fill,
    "layer_norm" => norm::LayerNorm,
    "matmul" => matmul::Matmul,
    "max" => reduction::Max,
    "mean" => reduction::Average,
    "mul" => binary::Mul,
    "ones" => create::Ones,
    "pad" => pad::Pad,
    "paged_update_cache" => cache::PagedUpdateCache,
    "permute" => permute::Permute,
    "qkv_heads" => heads::QkvHeads,
    "qkv_heads_decode" => heads::QkvHeadsDecode,
    "rdiv" => rdiv::Rdiv,
    "repeat" => repeat::Repeat,
    "reshape" => reshape::Reshape,
    "rms_norm" => norm::RmsNorm,
    "rotary" => rotary::Rotary,
    "rotary_llama" => rotary::RotaryLlama,
    "sdpa" => sdpa::Sdpa,
    "sdpa_decode" => sdpa::SdpaDecode,
    "slice" => slice::Slice,
    "softmax" => softmax::Softmax,
    "subtract" => binary::Subtract,
    "sum" => reduction::Sum,
    "to_layout" => to_layout::ToLayout,
    "to_memory" => to_memory::ToMemory,
    "typecast" => typecast::Typecast,
    "update_cache" => cache::UpdateCache,
    "zeros" => create::Zeros,
}

impl Op {
    /// These take no tensor.
    pub const CREATING: [&str; 4] = ["arange", "full", "ones", "zeros"];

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
