//! ttnn's operations. Each has one file that says all there is to know of it without a device.

mod add;
mod concat;
mod concat_heads;
mod exact;
mod gelu_tanh;
mod layer_norm;
pub(crate) mod matmul;
mod movement;
mod permute;
mod qkv_heads;
mod reshape;
mod sdpa;
mod signature;
mod slice;
mod typecast;

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub(crate) use self::exact::{Exact, Matrix, narrow, times, widen};
pub(crate) use self::signature::{Inputs, Roles, Signature};
use crate::hardware::{Card, Grid, Spec};
use crate::tensor::Tensor;

/// A tensor's values as the device would hold them.
#[derive(Clone)]
pub(crate) struct Held {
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
pub(crate) trait Operation {
    /// ttnn's name for the call.
    fn name(&self) -> &'static str;

    /// The names that vector files give its inputs.
    fn roles(&self) -> Roles {
        Roles::ONLY_X
    }

    /// What it returns for these inputs, or how they do not fit together.
    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>>;

    /// The L1 address at which a core's circular buffers end, or why ttnn refuses the call.
    fn check(&self, types: &Signature, _grid: Grid) -> Result<u64, String> {
        types.streaming_buffers_end()
    }

    /// Its predicted time. A call that makes no sense has none.
    fn predict_us(&self, types: &Signature, _grid: Grid, card: &Card) -> Option<f64> {
        Some(types.streaming_us(types.inputs.present().map(Spec::bytes).sum(), card))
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
    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>) -> Result<Vec<Tensor>>;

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
    ($($type:ident in $module:ident),+ $(,)?) => {
        $(pub(crate) use self::$module::$type;)+

        /// Any operation, in the form that vector files and the worker's messages share.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "op", rename_all = "snake_case")]
        pub(crate) enum Op {
            $($type($type),)+
        }

        impl Op {
            /// Its `op` in a vector file.
            pub fn tag(&self) -> &'static str {
                match self {
                    $(Self::$type(_) => stringify!($module),)+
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
    Add in add,
    Concat in concat,
    ConcatHeads in concat_heads,
    GeluTanh in gelu_tanh,
    LayerNorm in layer_norm,
    Matmul in matmul,
    Permute in permute,
    QkvHeads in qkv_heads,
    Reshape in reshape,
    Sdpa in sdpa,
    Slice in slice,
    Typecast in typecast,
}
