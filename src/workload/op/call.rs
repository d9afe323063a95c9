//! One call of any operation but the matmul, as `predict` and `calibrate` read it from a line of JSON.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::case_keys::KeyCheck;
use crate::graph::{Graph, Program, Step};
use crate::hardware::{Card, Grid, MAX_GRID_SIDE, P150_GRID};
use crate::ops::Op;
use crate::ops::matmul::calibrate::TimedCase;
use crate::record::{TensorKeys, fields};

#[derive(Debug, Clone)]
pub struct StatedCall {
    /// It has one step.
    program: Program,
    device_grid: Grid,
    /// Attention's program config may name a part of the device's grid.
    grid: Grid,
}

/// What `predict` says of a call.
#[derive(Serialize)]
pub struct Prediction {
    l1_bytes: Option<u64>,
    l1_tensor_bytes: u64,
    error: Option<String>,
    predicted_us: Option<f64>,
    extrapolated: Option<String>,
}

fn stated<T: serde::de::DeserializeOwned>(json: &Value, key: &str) -> Result<Option<T>> {
    Option::deserialize(&json[key]).with_context(|| format!("`{key}`"))
}

impl StatedCall {
    /// Whether a line of JSON states such a call. A matmul may carry a label named `op`, or `inputs`.
    pub fn is_stated(json: &Value) -> bool {
        json.get("op").is_some_and(|op| op != "matmul") && json.get("M").is_none()
    }

    /// Reads a call, and returns it with all its keys: those that it read, and its labels.
    pub fn read(json: &Value, check: &KeyCheck) -> Result<(Self, Map<String, Value>)> {
        let inputs: Vec<Option<TensorKeys>> = stated(json, "inputs")?.unwrap_or_default();
        let first = inputs.first().and_then(Option::as_ref);
        let first =
            first.context("it needs `inputs`, a list of each tensor's shape, dtype and memory")?;
        let op = Op::with_defaults(&fields(json), &first.spec()?)?;
        let roles = op.roles().all();
        ensure!(
            inputs.len() <= roles.len() || matches!(op, Op::Concat(_)),
            "{} takes {}, not {} inputs",
            op.tag(),
            roles.join(", "),
            inputs.len()
        );
        let mut read = op.keys();
        let mut graph = Graph::outline();
        let mut declare = |input: &TensorKeys| input.spec().map(|spec| graph.declare(spec));
        let values = inputs.iter().map(|input| input.as_ref().map(&mut declare).transpose());
        let values = values.collect::<Result<Vec<_>>>()?;
        graph.apply(op, values)?;

        let step = &mut graph.program.steps[0];
        let own_memory = step.types.outputs[0].memory.placement;
        let out_memory = stated(json, "out_memory")?.unwrap_or(own_memory);
        if out_memory != own_memory {
            ensure!(!matches!(step.op, Op::ToMemory(_)), "`out_memory` contradicts `to`");
            ensure!(!out_memory.is_sharded(), "a sharded `out_memory` is not modelled");
            step.types.outputs.iter_mut().for_each(|spec| spec.memory = out_memory.into());
        }
        let device_grid: Grid = stated(json, "device_grid")?.unwrap_or(P150_GRID);
        ensure!(
            device_grid.iter().all(|side| (1..=MAX_GRID_SIDE).contains(side)),
            "`device_grid` is {device_grid:?}; each side must be from 1 to {MAX_GRID_SIDE}"
        );
        let mut grid = device_grid;
        if let Op::Sdpa(_) = step.op {
            grid = stated(json, "grid")?.unwrap_or(grid);
            let fits = (0..2).all(|side| (1..=device_grid[side]).contains(&grid[side]));
            ensure!(fits, "`grid` is {grid:?}, which is no part of the device's {device_grid:?}");
            read.insert("grid".into(), json!(grid));
        }
        read.extend(fields(
            json!({"inputs": inputs, "out_memory": out_memory, "device_grid": device_grid}),
        ));
        // A line may repeat what follows from the rest, and a compute config has a mode that some
        // kernels never use.
        if stated(json, "out_dtype")? == Some(step.types.outputs[0].format) {
            read.insert("out_dtype".into(), json["out_dtype"].clone());
        }
        if read.contains_key("fidelity") {
            let mode: Option<bool> = stated(json, "math_approx_mode")?;
            read.extend(mode.map(|mode| ("math_approx_mode".into(), mode.into())));
        }
        let mut keys = check.labels(json, &read, Some(&step.op.call(&step.types, grid)))?;
        keys.extend(read.into_iter().filter(|(_, value)| !value.is_null()));
        Ok((Self { program: graph.program, device_grid, grid }, keys))
    }

    fn step(&self) -> &Step {
        &self.program.steps[0]
    }

    fn predicted_us(&self, card: &Card) -> Option<f64> {
        self.step().op.predict_us(&self.step().types, self.grid, card)
    }

    pub fn predict(&self, card: &Card) -> Prediction {
        let buffers = self.step().op.check(&self.step().types, self.grid);
        let whole = self.program.assess(self.device_grid, card);
        Prediction {
            l1_bytes: buffers.clone().ok().filter(|_| self.step().op.knows_l1(&self.step().types)),
            l1_tensor_bytes: self.program.resident(|spec| spec.l1_bytes(self.device_grid) as f64)[0]
                as u64,
            error: buffers.err().or(whole.refusal.map(|remark| remark.reason)),
            predicted_us: self.predicted_us(card).map(|us| (us * 1e3).round() / 1e3),
            extrapolated: whole.extrapolated.map(|remark| remark.reason),
        }
    }
}

/// A call with its time on a real card, in microseconds.
#[derive(Clone)]
pub struct TimedCall(pub StatedCall, pub f64);

impl TimedCase for TimedCall {
    const CONSTANTS: Range<usize> = Card::OP_CONSTANTS;
    /// There are few such times for each constant, so the fit holds closer to its start.
    const PRIOR: f64 = 0.5;
    type Shape = (&'static str, Vec<usize>);

    fn shape(&self) -> Self::Shape {
        (self.0.step().op.tag(), self.0.step().types.inputs[0].shape.clone())
    }

    fn us(&self) -> f64 {
        self.1
    }

    /// A view takes no time whatever the constants, and so tells the fit nothing.
    fn predicted_us(&self, card: &Card) -> f64 {
        self.0.predicted_us(card).filter(|&us| us > 0.0).unwrap_or(self.1)
    }
}
