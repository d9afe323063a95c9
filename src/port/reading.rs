//! Turning one watched call into a graph of ordinary operations.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::call::{DeviceOperation, DeviceTensor, WatchedCall};
use crate::graph::{Graph, Program, Step, Value};
use crate::hardware::{ComputeConfig, Placement, Spec};
use crate::ops::{Op, ToLayout};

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

    /// An argument that may be infinite or NaN, which JSON holds as text.
    pub fn number(&mut self, name: &str) -> Result<Option<f64>> {
        match self.get::<Json>(name)? {
            Json::String(text) => Ok(Some(text.parse()?)),
            _ => self.get(name),
        }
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

    pub fn tensors(&mut self, name: &str) -> Result<Vec<Value>> {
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

    /// The first kernel whose name holds `part`.
    pub fn launch(&self, part: &str) -> Option<&'a DeviceOperation> {
        self.watched.launches.iter().find(|launch| launch.name.contains(part))
    }

    /// The compute config that ttnn resolved for that kernel.
    pub fn compute(&mut self, part: &str) -> Result<ComputeConfig> {
        self.accept(&["compute_kernel_config"]);
        let compute = self.launch(part).and_then(DeviceOperation::compute);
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

    /// The call's results, each placed where ttnn put it, even in shards.
    pub fn placed_as_returned(&mut self, results: impl Into<Vec<Value>>) -> Result<Vec<Value>> {
        let results = results.into();
        for (index, &value) in results.iter().enumerate() {
            if let Value::Result { step, part } = value {
                self.graph.program.steps[step].types.outputs[part].memory =
                    self.result(index)?.memory;
            }
        }
        Ok(results)
    }

    /// Appends a step whose result lies where the call's does, in shards or not.
    pub fn apply_placed(&mut self, op: impl Into<Op>, inputs: Vec<Value>) -> Result<Value> {
        let value = self.graph.apply(op, inputs)?;
        self.placed_as_returned([value]).map(|_| value)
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
