//! A straight-line list of ttnn calls in which every value has a shape, a format and a place.
//! Legality, time, the reference and sensitivity are written once, for any graph.

mod assess;
mod operand;
mod program;
mod reference;
mod sensitivity;
mod site;

use anyhow::{Context, Result, bail, ensure};

pub use assess::Remark;
pub use operand::{Operand, WeakOperand};
pub use program::Value;
pub use program::{Program, Step};
pub use reference::Trace;
pub use sensitivity::Probe;
pub use site::{Blocks, MAX_BLOCKS, Projection, Stage};

use crate::hardware::{DType, Memory, Spec};
use crate::ops::{Inputs, Op, Signature, ToMemory, Typecast};
use crate::tensor::Tensor;

/// A program and its operands.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub program: Program,
    /// One for each of the program's inputs. An outline has none.
    pub operands: Vec<Operand>,
    /// The input that the stage before feeds with its first output, in a model of several stages.
    pub entry: Option<Value>,
    is_outline: bool,
}

impl Graph {
    /// A graph that loads no tensor, so it can be assessed at once but not run.
    pub fn outline() -> Self {
        Self { is_outline: true, ..Self::default() }
    }

    /// An input interleaved in DRAM.
    pub fn input(&mut self, operand: &Operand) -> Value {
        self.input_in(operand, Memory::default())
    }

    pub fn input_in(&mut self, operand: &Operand, memory: impl Into<Memory>) -> Value {
        self.operands.extend((!self.is_outline).then(|| operand.clone()));
        self.declare(operand.spec().placed(memory))
    }

    /// An input whose operand is made only if the graph is to run.
    pub fn load(&mut self, spec: Spec, make: impl FnOnce() -> Result<Operand>) -> Result<Value> {
        if !self.is_outline {
            let operand = make()?;
            let made = operand.spec().placed(spec.memory);
            ensure!(made == spec, "an operand is {made:?}, not {spec:?}");
            self.operands.push(operand);
        }
        Ok(self.declare(spec))
    }

    /// An input of an outline.
    pub fn declare(&mut self, spec: Spec) -> Value {
        self.program.inputs.push(spec);
        Value::Input(self.program.inputs.len() - 1)
    }

    /// Gives the entry its first rows. Any rows that follow them are zeros.
    pub fn feed(&mut self, values: &[f32]) -> Result<()> {
        let Some(Value::Input(index)) = self.entry else { bail!("the graph has no entry") };
        let (spec, mut values) = (&self.program.inputs[index], values.to_vec());
        values.resize(spec.values(), 0.0);
        let operand = self.operands.get_mut(index).context("an outline takes no tensor")?;
        *operand = Operand::sampled(Tensor::new(spec.shape.clone(), values)?, spec.format, None);
        Ok(())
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
                !row_major || op.takes_rows(),
                "{} of a row-major tensor is not modelled",
                op.name()
            );
            let is_modelled = op.takes_shards() || !memory.placement.is_sharded();
            ensure!(is_modelled, "{} of a sharded tensor is not modelled", op.name());
            let is_empty = shape.is_empty() || shape.contains(&0);
            ensure!(!is_empty, "{} cannot take a tensor of shape {shape:?}", op.name());
        }
        let outputs = op.outputs(&specs).context(op.name())?;
        let has_integers = specs.present().chain(&outputs).any(|spec| spec.format.is_integer());
        ensure!(!has_integers || op.takes_integers(), "{} of integers is not modelled", op.name());
        let types = Signature::new(specs, outputs);
        let step = self.program.steps.len();
        self.program.steps.push(Step { op, inputs, types, site: None });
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

    /// Names the step that was appended last, so that a precision can be planned for it.
    pub fn label(&mut self, site: Projection) {
        self.program.steps.last_mut().into_iter().for_each(|step| step.site = Some(site));
    }

    /// Leaves the steps so far out of the timing, as for hoisted keys and values.
    pub fn start_timed_part(&mut self) {
        self.program.timed_from = self.program.steps.len();
    }

    pub fn output(&mut self, value: Value) {
        self.program.outputs.push(value);
    }
}
