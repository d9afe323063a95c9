//! A straight-line list of ttnn calls in which every value has a shape, a format and a place.
//! Legality, time, the reference and sensitivity are written once, for any graph.

mod assess;
mod compose;
mod operand;
mod origin;
mod program;
mod reference;
mod sensitivity;
mod site;
mod weights;

use anyhow::{Context, Result, ensure};

pub use assess::{Assessment, Remark};
pub use operand::{Operand, WeakOperand};
pub use origin::{HeadLayout, Origin, Regroup, StoredTensor, Weight};
pub use program::{Program, Step, Value};
pub use reference::Trace;
pub use sensitivity::Probe;
pub use site::Site;
pub use weights::{MadeUpOutput, as_columns, spread};

use crate::hardware::{DType, Memory, Spec};
use crate::ops::{Inputs, Op, Permute, Reshape, Signature, ToMemory, Typecast};
use crate::tensor::Tensor;

/// A program and its operands.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub program: Program,
    /// One for each of the program's inputs. An outline has none.
    pub operands: Vec<Operand>,
    /// A model's graph says where each input comes from.
    pub origins: Vec<Origin>,
    /// The next step gets this.
    site: Option<Site>,
}

impl Graph {
    /// Starts a graph whose inputs are only declared, so it can be assessed at once but not run.
    pub fn outline() -> Self {
        Self::default()
    }

    /// An input interleaved in DRAM.
    pub fn input(&mut self, operand: &Operand) -> Value {
        self.input_in(operand, Memory::default())
    }

    pub fn input_in(&mut self, operand: &Operand, memory: impl Into<Memory>) -> Value {
        self.operands.push(operand.clone());
        self.declare(operand.spec().placed(memory))
    }

    /// An input of an outline.
    pub fn declare(&mut self, spec: Spec) -> Value {
        self.program.inputs.push(spec);
        Value::Input(self.program.inputs.len() - 1)
    }

    /// An input of a model's outline.
    pub fn take(&mut self, origin: Origin, spec: Spec) -> Value {
        self.origins.push(origin);
        self.declare(spec)
    }

    pub fn origin(&self, value: Value) -> Option<&Origin> {
        if let Value::Input(index) = value { self.origins.get(index) } else { None }
    }

    pub fn entry(&self) -> Option<Value> {
        self.origins.iter().position(|origin| *origin == Origin::Entry).map(Value::Input)
    }

    pub fn weights(&self) -> impl Iterator<Item = &Weight> {
        self.origins
            .iter()
            .filter_map(|own| if let Origin::Weight(weight) = own { Some(weight) } else { None })
    }

    /// What the weights take from a checkpoint.
    pub fn stored_tensors(&self) -> impl Iterator<Item = &StoredTensor> {
        self.weights().flat_map(|weight| &weight.tensors)
    }

    /// The graph with other values for the host's tensor of that name, if it has one.
    pub fn with_host_tensor(mut self, name: &str, values: Tensor) -> Result<Self> {
        let wanted = Origin::Host { name: name.into() };
        if let Some(index) = self.origins.iter().position(|origin| *origin == wanted) {
            self.operands[index] =
                Operand::filling(&self.program.inputs[index], values.into_data())?;
        }
        Ok(self)
    }

    pub fn spec(&self, value: Value) -> Result<&Spec> {
        self.program.spec(value).with_context(|| format!("the graph has no value {value:?}"))
    }

    /// Appends a step and returns its result. Inputs that do not fit the operation are refused.
    pub fn apply(
        &mut self,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = impl Into<Option<Value>>>,
    ) -> Result<Value> {
        self.apply_parts(op, inputs).map(|[result]| result)
    }

    /// Appends a step that has several results.
    pub fn apply_parts<const PARTS: usize>(
        &mut self,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = impl Into<Option<Value>>>,
    ) -> Result<[Value; PARTS]> {
        let (op, inputs) = (op.into(), Inputs(inputs.into_iter().map(Into::into).collect()));
        let specs = inputs.try_map(|&value| self.spec(value).cloned())?;
        for (place, role) in op.roles().required.iter().enumerate() {
            ensure!(specs.optional(place).is_some(), "{} has no `{role}`", op.name());
        }
        for Spec { shape, memory, row_major, .. } in specs.present() {
            ensure!(
                !row_major || op.takes().rows,
                "{} of a row-major tensor is not modelled",
                op.name()
            );
            let is_modelled = op.takes().shards || !memory.placement.is_sharded();
            ensure!(is_modelled, "{} of a sharded tensor is not modelled", op.name());
            let is_empty = shape.is_empty() || shape.contains(&0);
            ensure!(!is_empty, "{} cannot take a tensor of shape {shape:?}", op.name());
        }
        let outputs = op.outputs(&specs).context(op.name())?;
        let has_integers = specs.present().chain(&outputs).any(|spec| spec.format.is_integer());
        ensure!(!has_integers || op.takes().integers, "{} of integers is not modelled", op.name());
        let types = Signature::new(specs, outputs);
        let step = self.program.steps.len();
        self.program.steps.push(Step { op, inputs, types, site: self.site.take() });
        Ok(std::array::from_fn(|part| Value::Result { step, part }))
    }

    /// `x` in `memory`, which takes a step unless it is there already.
    pub fn moved(&mut self, x: Value, memory: impl Into<Memory>) -> Result<Value> {
        let to = memory.into();
        if self.spec(x)?.memory == to { Ok(x) } else { self.apply(ToMemory { to }, [x]) }
    }

    /// `x` in `dtype`, likewise.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.spec(x)?.format == dtype { Ok(x) } else { self.apply(Typecast { dtype }, [x]) }
    }

    /// Splits `[batch, 1, rows, heads * size]` into `[batch, heads, rows, size]`.
    pub fn split_heads(&mut self, site: &Site, flat: Value, size: usize) -> Result<Value> {
        let [batch, rows, cols] = self.spec(flat)?.matrices();
        let shape = vec![batch, rows, cols / size, size];
        let split = self.at(&site.join("reshape")).apply(Reshape { shape }, [flat])?;
        self.at(&site.join("permute")).apply(Permute { order: vec![0, 2, 1, 3] }, [split])
    }

    /// Names the next step.
    pub fn at(&mut self, site: &Site) -> &mut Self {
        self.site = Some(site.clone());
        self
    }

    /// Leaves the steps so far out of the timing, as for hoisted keys and values.
    pub fn start_timed_part(&mut self) {
        self.program.timed_from = self.program.steps.len();
    }

    pub fn output(&mut self, value: Value) {
        self.program.outputs.push(value);
    }
}
