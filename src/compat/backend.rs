//! The released untyped graph, and the trait that runs it.

use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::hardware::MatmulCase;
use crate::backend::device::{self, DeviceOptions};
use crate::backend::emulator::Emulator;
use crate::backend::{BackendError, Executor, Timed, TimingPlan};
use crate::graph::{self, Operand, Step, Value};
use crate::hardware::{Activation, DType, Grid, LayerNormConfig, Matmul, Platform, SdpaConfig};
use crate::ops::{self, Inputs};
use crate::tensor::Tensor;

/// One ttnn call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Op {
    Matmul { a: Value, w: Value, bias: Option<Value>, case: MatmulCase },
    Add { a: Value, b: Value },
    GeluTanh { x: Value },
    LayerNorm { x: Value, weight: Option<Value>, bias: Option<Value>, config: LayerNormConfig },
    Sdpa { q: Value, k: Value, v: Value, mask: Option<Value>, config: SdpaConfig },
    Typecast { x: Value, dtype: DType },
    Reshape { x: Value, shape: Vec<usize> },
    Permute { x: Value, order: Vec<usize> },
    Slice { x: Value, axis: usize, start: usize, end: usize },
    Concat { parts: Vec<Value>, axis: usize },
    QkvHeads { x: Value, heads: usize },
    ConcatHeads { x: Value },
}

impl Op {
    pub(super) fn successor(&self) -> (ops::Op, Inputs<Value>) {
        fn step(
            op: impl Into<ops::Op>,
            given: &[Value],
            more: &[Option<Value>],
        ) -> (ops::Op, Inputs<Value>) {
            (op.into(), Inputs(given.iter().copied().map(Some).chain(more.to_vec()).collect()))
        }
        match self.clone() {
            Self::Matmul { a, w, bias, case } => step(Matmul::from(case), &[a, w], &[bias]),
            Self::Add { a, b } => step(ops::Add::default(), &[a, b], &[]),
            Self::GeluTanh { x } => {
                step(ops::Activate { function: Activation::GeluTanh }, &[x], &[])
            }
            Self::LayerNorm { x, weight, bias, config: LayerNormConfig { eps, compute } } => {
                step(ops::LayerNorm::new(eps.into(), compute), &[x], &[weight, bias])
            }
            Self::Sdpa { q, k, v, mask, config } => {
                step(ops::Sdpa::from(config), &[q, k, v], &[mask])
            }
            Self::Typecast { x, dtype } => step(ops::Typecast { dtype }, &[x], &[]),
            Self::Reshape { x, shape } => step(ops::Reshape { shape }, &[x], &[]),
            Self::Permute { x, order } => step(ops::Permute { order }, &[x], &[]),
            Self::Slice { x, axis, start, end } => step(ops::Slice { axis, start, end }, &[x], &[]),
            Self::Concat { parts, axis } => step(ops::Concat { axis }, &parts, &[]),
            Self::QkvHeads { x, heads } => step(ops::QkvHeads { heads, kv_heads: None }, &[x], &[]),
            Self::ConcatHeads { x } => step(ops::ConcatHeads {}, &[x], &[]),
        }
    }

    pub(super) fn of(Step { op, inputs, .. }: &Step) -> Result<Self> {
        let (x, [second, third, mask]) =
            (inputs[0], [1, 2, 3].map(|role| inputs.optional(role).copied()));
        Ok(match op.clone() {
            ops::Op::Matmul(mut case) => {
                // A released driver takes `--memory L1` from the options that open it.
                if case.memory.all() == [crate::hardware::Placement::L1; 3] {
                    (case.memory, case.l1_taken) = Default::default();
                }
                let case = case.try_into().map_err(|reason: String| anyhow!(reason))?;
                Self::Matmul { a: x, w: inputs[1], bias: third, case }
            }
            ops::Op::Add(op) if op.out_dtype.is_none() => Self::Add { a: x, b: inputs[1] },
            ops::Op::Activate(op) if op.function == Activation::GeluTanh => Self::GeluTanh { x },
            ops::Op::LayerNorm(op) if !op.math_approx_mode => {
                Self::LayerNorm { x, weight: second, bias: third, config: op.config() }
            }
            ops::Op::Sdpa(op) if !(op.is_causal || op.math_approx_mode || op.exp_approx_mode) => {
                Self::Sdpa { q: x, k: inputs[1], v: inputs[2], mask, config: op.config() }
            }
            ops::Op::Typecast(op) => Self::Typecast { x, dtype: op.dtype },
            ops::Op::Reshape(op) => Self::Reshape { x, shape: op.shape },
            ops::Op::Permute(op) => Self::Permute { x, order: op.order },
            ops::Op::Slice(ops::Slice { axis, start, end }) => Self::Slice { x, axis, start, end },
            ops::Op::Concat(op) => {
                Self::Concat { parts: inputs.present().copied().collect(), axis: op.axis }
            }
            ops::Op::QkvHeads(op) if op.kv_heads.is_none() => Self::QkvHeads { x, heads: op.heads },
            ops::Op::ConcatHeads(_) => Self::ConcatHeads { x },
            _ => bail!("a backend of version 0.1 cannot run {}", op.name()),
        })
    }
}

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

    pub fn push(&mut self, op: Op) -> Value {
        self.push_parts::<1>(op)[0]
    }

    pub fn push_parts<const PARTS: usize>(&mut self, op: Op) -> [Value; PARTS] {
        self.program.steps.push(op);
        std::array::from_fn(|part| Value::Result { step: self.program.steps.len() - 1, part })
    }

    pub fn start_timed_part(&mut self) {
        self.program.timed_from = self.program.steps.len();
    }

    pub fn output(&mut self, value: Value) {
        self.program.outputs.push(value);
    }

    pub(super) fn typed(&self) -> Result<graph::Graph> {
        let mut typed = graph::Graph::default();
        self.inputs.iter().for_each(|operand| _ = typed.input(operand));
        for (mut op, inputs) in self.program.steps.iter().map(Op::successor) {
            // A released case need not agree with its operands, which then decide.
            if let ops::Op::Matmul(case) = &mut op {
                (case.a_dtype, case.w_dtype) =
                    (typed.spec(inputs[0])?.format, typed.spec(inputs[1])?.format);
                (case.k, case.bias) = (typed.spec(inputs[0])?.cols(), inputs.optional(2).is_some());
            }
            typed.apply(op, inputs.0)?;
        }
        typed.program.timed_from = self.program.timed_from.min(self.program.steps.len());
        typed.program.outputs.clone_from(&self.program.outputs);
        Ok(typed)
    }

    fn typed_in_l1(&self) -> Result<graph::Graph> {
        let mut typed = self.typed()?;
        typed.program.move_to_l1();
        Ok(typed)
    }

    pub(super) fn of(graph::Graph { program, operands, .. }: &graph::Graph) -> Result<Self> {
        let steps = program.steps.iter().map(Op::of).collect::<Result<_>>()?;
        let program =
            Program { steps, timed_from: program.timed_from, outputs: program.outputs.clone() };
        Ok(Self { inputs: operands.clone(), program })
    }
}

/// Where a [`Graph`] runs.
pub trait Backend {
    fn platform(&self) -> &Platform;
    fn run(&mut self, graph: &Graph) -> Result<Vec<Tensor>, BackendError>;
    fn time(&mut self, graph: &Graph, plan: TimingPlan) -> Result<Option<Timed>, BackendError>;
    fn close(&mut self) -> Result<(), BackendError>;
}

/// An executor as a [`Backend`], or a `Backend` as an executor.
pub(super) struct Adapted<P>(pub P);

macro_rules! forward {
    ($inner:ident, $graph:ty, $convert:path, $($field:tt)?) => {
        fn platform(&self) -> &Platform {
            $inner::platform(&*self$(.$field)?)
        }

        fn run(&mut self, graph: &$graph) -> Result<Vec<Tensor>, BackendError> {
            $inner::run(&mut *self$(.$field)?, &$convert(graph)?)
        }

        fn time(&mut self, graph: &$graph, plan: TimingPlan) -> Result<Option<Timed>, BackendError> {
            $inner::time(&mut *self$(.$field)?, &$convert(graph)?, plan)
        }

        fn close(&mut self) -> Result<(), BackendError> {
            $inner::close(&mut *self$(.$field)?)
        }
    };
}

impl Backend for Emulator {
    forward!(Executor, Graph, Graph::typed,);
}

impl<P: DerefMut<Target: Executor>> Backend for Adapted<P> {
    forward!(Executor, Graph, Graph::typed, 0);
}

impl<P: DerefMut<Target: Backend>> Executor for Adapted<P> {
    forward!(Backend, graph::Graph, Graph::of, 0);
}

/// Locks the card, starts a worker on it, and checks its grids.
pub fn open(
    options: &DeviceOptions,
    expected_grid: Grid,
    expected_dram_grid: Grid,
    interrupted: Arc<AtomicBool>,
) -> Result<Box<dyn Backend>, BackendError> {
    let device = device::start(options, [expected_grid, expected_dram_grid], interrupted)?;
    Ok(if options.memory == device::Memory::L1 {
        Box::new(InL1(device))
    } else {
        Box::new(Adapted(device))
    })
}

struct InL1(Box<dyn Executor>);

impl Backend for InL1 {
    forward!(Executor, Graph, Graph::typed_in_l1, 0);
}
