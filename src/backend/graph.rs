//! A straight-line list of ttnn-shaped operations. It is data, so a worker process can run and time
//! it with no messages in between.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use crate::hardware::{DType, LayerNormConfig, MatmulCase, SdpaConfig};
use crate::tensor::Tensor;

/// A host tensor and the format it takes on the device. A backend uploads it on first use and keeps
/// it resident until the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Operand(Arc<Resident>);

#[derive(Debug)]
struct Resident {
    id: u64,
    tensor: Arc<Tensor>,
    dtype: DType,
    tile_columns: Option<Vec<usize>>,
}

/// Tells a backend when an operand's copy can be freed.
#[derive(Debug)]
pub struct WeakOperand(Weak<Resident>);

impl WeakOperand {
    pub fn is_live(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Operand {
    pub fn new(tensor: impl Into<Arc<Tensor>>, dtype: DType) -> Self {
        Self::sampled(tensor, dtype, None)
    }

    /// Some tile columns of a weight, given where each stands in the whole. Only the emulator can
    /// stand a sample in for the whole.
    pub fn sampled(
        tensor: impl Into<Arc<Tensor>>,
        dtype: DType,
        tile_columns: Option<Vec<usize>>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Resident { id, tensor: tensor.into(), dtype, tile_columns }))
    }

    pub fn tile_columns(&self) -> Option<&[usize]> {
        self.0.tile_columns.as_deref()
    }

    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn tensor(&self) -> &Arc<Tensor> {
        &self.0.tensor
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn downgrade(&self) -> WeakOperand {
        WeakOperand(Arc::downgrade(&self.0))
    }
}

/// A tensor within a graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    Input(usize),
    /// One of a step's results; only `QkvHeads` has more than one.
    Result {
        step: usize,
        part: usize,
    },
}

/// One ttnn call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Op {
    /// `matmul`, `linear` or `minimal_matmul`. On the emulator the operands may be whole tile rows and
    /// columns picked from the case's; the case still decides the order of accumulation.
    Matmul {
        a: Value,
        w: Value,
        bias: Option<Value>,
        case: MatmulCase,
    },
    Add {
        a: Value,
        b: Value,
    },
    GeluTanh {
        x: Value,
    },
    LayerNorm {
        x: Value,
        weight: Option<Value>,
        bias: Option<Value>,
        config: LayerNormConfig,
    },
    /// Non-causal attention over `[batch, heads, seq, head_dim]`, with an additive mask.
    Sdpa {
        q: Value,
        k: Value,
        v: Value,
        mask: Option<Value>,
        config: SdpaConfig,
    },
    Typecast {
        x: Value,
        dtype: DType,
    },
    Reshape {
        x: Value,
        shape: Vec<usize>,
    },
    Permute {
        x: Value,
        order: Vec<usize>,
    },
    Slice {
        x: Value,
        axis: usize,
        start: usize,
        end: usize,
    },
    Concat {
        parts: Vec<Value>,
        axis: usize,
    },
    /// Splits a fused `[batch, 1, seq, 3 x heads x head_dim]` into head-major q, k and v.
    QkvHeads {
        x: Value,
        heads: usize,
    },
    /// `[batch, heads, seq, head_dim]` to `[batch, 1, seq, heads x head_dim]`.
    ConcatHeads {
        x: Value,
    },
}

/// A graph without its operands' data.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub steps: Vec<Op>,
    /// Steps before this one run once and are not timed.
    pub timed_from: usize,
    pub outputs: Vec<Value>,
}

#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub inputs: Vec<Operand>,
    pub program: Program,
}

impl Graph {
    pub fn input(&mut self, operand: &Operand) -> Value {
        self.inputs.push(operand.clone());
        Value::Input(self.inputs.len() - 1)
    }

    /// Appends a step and returns its result.
    pub fn push(&mut self, op: Op) -> Value {
        let [result] = self.push_parts(op);
        result
    }

    /// Appends a step that has several results.
    pub fn push_parts<const PARTS: usize>(&mut self, op: Op) -> [Value; PARTS] {
        let step = self.program.steps.len();
        self.program.steps.push(op);
        std::array::from_fn(|part| Value::Result { step, part })
    }

    /// Leaves the steps so far out of the timing, as for hoisted keys and values.
    pub fn start_timed_part(&mut self) {
        self.program.timed_from = self.program.steps.len();
    }

    pub fn output(&mut self, value: Value) {
        self.program.outputs.push(value);
    }
}
