//! Turning one watched call into a graph of ordinary operations.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::call::{DeviceOperation, DeviceTensor, WatchedCall};
use crate::graph::{Graph, Program, Step, Value};
use crate::hardware::{ComputeConfig, Placement, Spec};
use crate::ops::{Inputs, Op, ToLayout};

/// Returns a value for each of the call's results, or why the call cannot be emulated exactly.
pub type Reader = fn(&mut Reading) -> Result<Vec<Value>>;

/// These choose where a result lies or which cores work, and the mock's results show their effect.
const PLACING: &[&str] = &["memory_config", "sub_core_grids", "sub_device_id", "queue_id"];

/// A tensor that is given under one of these names is only a place for the result.
const OUTPUTS: &[&str] = &["output_tensor", "optional_output_tensor", "optional_tensor"];

/// A call's graph. Its inputs are the call's, in the same order.
pub struct CallGraph {
    pub program: Program,
    pub results: Vec<Value>,
    /// The graph leaves out something that takes time, or puts something in that takes none.
    pub is_rough: bool,
}

impl CallGraph {
    /// Runs `step` along the graph, and returns the results.
    pub fn evaluate<T: Clone>(
        &self,
        inputs: impl IntoIterator<Item = T>,
        step: impl Fn(&Step, &Inputs<T>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let values = self.program.walk(inputs, false, step)?;
        let get = |value| values.get(value).cloned().context("the graph lacks one of its results");
        self.results.iter().map(get).collect()
    }

    /// Says whether the input at `place` is read, and is not just a place for a result.
    pub fn reads(&self, place: usize) -> bool {
        let used = self.program.steps.iter().flat_map(|step| step.inputs.present());
        used.chain(&self.results).any(|&value| value == Value::Input(place))
    }
}

pub struct Reading<'a> {
    pub graph: Graph,
    pub watched: &'a WatchedCall,
    read: HashSet<String>,
    pub is_rough: bool,
}

#[derive(Deserialize)]
struct TensorArgument {
    tensor: usize,
}

impl<'a> Reading<'a> {
    pub fn translate(watched: &'a WatchedCall, reader: Reader) -> Result<CallGraph> {
        let mut graph = Graph::outline();
        for input in &watched.inputs {
            graph.declare(input.spec()?);
        }
        let read = PLACING.iter().chain(OUTPUTS).map(|name| name.to_string()).collect();
        let mut call = Self { graph, watched, read, is_rough: false };
        let results = reader(&mut call)?;
        if let Some(unread) = watched.stated.iter().find(|name| !call.read.contains(*name)) {
            bail!("`{unread}` is not modelled");
        }
        ensure!(results.len() == watched.results.len(), "ttnn gives another number of results");
        results
            .iter()
            .zip(&watched.results)
            .try_for_each(|(&value, real)| call.fit(value, real))?;
        let Self { mut graph, is_rough, .. } = call;
        for Step { types, .. } in &mut graph.program.steps {
            types.l1_room = watched.l1_room(&Vec::from_iter(types.inputs.present()));
        }
        Ok(CallGraph { program: graph.program, results, is_rough })
    }

    /// Holds a result to the one that ttnn gave, and takes that one's placement.
    fn fit(&mut self, value: Value, real: &DeviceTensor) -> Result<()> {
        let (own, real) = (self.graph.spec(value)?, real.spec()?);
        ensure!(
            own.values() == real.values() && own.format == real.format,
            "ttnn gives {:?} in {}, where the model has {:?} in {}",
            real.shape,
            real.format,
            own.shape,
            own.format
        );
        let is_interleaved = |spec: &Spec| !spec.memory.placement.is_sharded();
        if let Value::Result { step, part } = value
            && is_interleaved(own)
            && is_interleaved(&real)
        {
            self.graph.program.steps[step].types.outputs[part].memory = real.memory;
        }
        Ok(())
    }

    /// The argument of this name, or ttnn's default. One that this form of the call lacks is null.
    pub fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.read.insert(name.into());
        let value = self.watched.arguments.get(name).unwrap_or(&Json::Null);
        T::deserialize(value).ok().with_context(|| format!("`{name}` of {value} is not modelled"))
    }

    /// The same for an argument that may be null, which then counts as the type's default.
    pub fn get_or_default<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T> {
        Ok(self.get::<Option<T>>(name)?.unwrap_or_default())
    }

    /// The first of `names` that this form of the call has.
    pub fn name_among<'n>(&self, names: &[&'n str]) -> &'n str {
        let has = |name: &&str| self.watched.arguments.contains_key(*name);
        names.iter().copied().find(has).unwrap_or(names[0])
    }

    /// Accepts arguments that change no value, or whose effect is read from the results or launches.
    pub fn accept(&mut self, names: &[&str]) {
        self.read.extend(names.iter().map(|name| name.to_string()));
    }

    pub fn is_tensor(&self, name: &str) -> bool {
        self.watched.arguments.get(name).is_some_and(|value| value.get("tensor").is_some())
    }

    pub fn tensor(&mut self, name: &str) -> Result<Value> {
        Ok(Value::Input(self.get::<TensorArgument>(name)?.tensor))
    }

    pub fn optional_tensor(&mut self, name: &str) -> Result<Option<Value>> {
        Ok(self.get::<Option<TensorArgument>>(name)?.map(|given| Value::Input(given.tensor)))
    }

    /// The tensors of these names, as far as the call has them.
    pub fn inputs(&mut self, names: &[&str]) -> Result<Vec<Option<Value>>> {
        names.iter().map(|name| self.optional_tensor(name)).collect()
    }

    /// An argument that is a list of tensors.
    pub fn tensor_list(&mut self, name: &str) -> Result<Vec<Value>> {
        let given = self.get::<Vec<TensorArgument>>(name)?;
        Ok(given.iter().map(|given| Value::Input(given.tensor)).collect())
    }

    /// A dimension of `x`, which the program may count from the end.
    pub fn axis(&mut self, name: &str, x: Value) -> Result<usize> {
        let (axis, rank) = (self.get::<isize>(name)?, self.spec(x)?.shape.len());
        Ok(axis.rem_euclid(rank as isize) as usize)
    }

    pub fn spec(&self, value: Value) -> Result<Spec> {
        self.graph.spec(value).cloned()
    }

    /// What the mock returned.
    pub fn result(&self, index: usize) -> Result<Spec> {
        self.watched.results.get(index).context("ttnn gives fewer results")?.spec()
    }

    /// The compute config that ttnn resolved for the first kernel whose name holds `part`.
    pub fn compute(&mut self, part: &str) -> Result<ComputeConfig> {
        self.accept(&["compute_kernel_config"]);
        let compute = self.watched.launch(part).and_then(DeviceOperation::compute);
        compute.with_context(|| format!("ttnn launched no {part} kernel with a known fidelity"))
    }

    /// `x` out of its shards, for an operation whose bits do not depend on where `x` lies.
    pub fn interleaved(&mut self, x: Value) -> Result<Value> {
        if !self.spec(x)?.memory.placement.is_sharded() {
            return Ok(x);
        }
        self.is_rough = true;
        self.graph.moved(x, Placement::L1)
    }

    /// Appends a step, and returns all of its results.
    pub fn apply(
        &mut self,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = impl Into<Option<Value>>>,
    ) -> Result<Vec<Value>> {
        let step = self.graph.program.steps.len();
        self.graph.apply(op, inputs)?;
        let parts = 0..self.graph.program.steps[step].types.outputs.len();
        Ok(parts.map(|part| Value::Result { step, part }).collect())
    }

    /// The same for a step whose results lie where ttnn put the call's, even in shards.
    pub fn apply_placed(
        &mut self,
        op: impl Into<Op>,
        inputs: impl IntoIterator<Item = impl Into<Option<Value>>>,
    ) -> Result<Vec<Value>> {
        let step = self.graph.program.steps.len();
        let results = self.apply(op, inputs)?;
        for part in 0..results.len() {
            self.graph.program.steps[step].types.outputs[part].memory = self.result(part)?.memory;
        }
        Ok(results)
    }

    /// `x` in tiles, as ttnn makes it for a kernel that takes no rows.
    pub fn tiled(&mut self, x: Value) -> Result<Value> {
        if !self.spec(x)?.row_major {
            return Ok(x);
        }
        let x = self.interleaved(x)?;
        self.graph.apply(ToLayout { row_major: false, dtype: None }, [x])
    }
}
