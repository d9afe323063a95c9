//! One call of any operation but the matmul, as `predict` and `calibrate` read it from a line of JSON.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::TimedCall;
use crate::case_keys::KeyCheck;
use crate::graph::{Graph, Program, Step};
use crate::hardware::{Card, Grid, MAX_GRID_SIDE, P150_DRAM_GRID, P150_GRID, is_part_of};
use crate::ops::Op;
use crate::ops::matmul::shards_hold;
use crate::record::{TensorKeys, fields};

#[derive(Debug, Clone)]
pub struct StatedCall {
    /// It has one step.
    program: Program,
    device_grid: Grid,
    /// Heads that are not dealt out one by one keep fewer cores of the device busy.
    busy_grid: Grid,
    dram_banks: Option<usize>,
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

/// The rows of tiles of a call whose heads ttnn 0.81 may deal out to the cores one by one. Older
/// releases, from which nearly all published times come, deal out only those rows.
fn rows_of_heads(step: &Step) -> Option<usize> {
    let x = step.types.inputs.optional(0)?;
    let heads = match step.op {
        Op::QkvHeads(_) => 1,
        Op::ConcatHeads(_) | Op::RotaryLlama(_) => x.shape[1],
        _ => return None,
    };
    Some(x.tile_extent()[0] / heads)
}

impl StatedCall {
    /// Whether a line of JSON states such a call. A matmul may carry a label named `op`, or `inputs`.
    pub fn is_stated(json: &Value) -> bool {
        json.get("op").is_some_and(|op| op != "matmul") && json.get("M").is_none()
    }

    /// Reads a call, and returns it with all its keys: those that it read, and its labels.
    pub fn read(json: &Value, check: &KeyCheck) -> Result<(Self, Map<String, Value>)> {
        let inputs: Vec<Option<TensorKeys>> = stated(json, "inputs")?.unwrap_or_default();
        let op = match inputs.first().and_then(Option::as_ref) {
            Some(first) => Op::with_defaults(&fields(json), &first.spec()?)?,
            None if Op::CREATING.iter().any(|tag| json["op"] == *tag) => {
                Op::from_keys(&fields(json))?
            }
            None => bail!("it needs `inputs`, a list of each tensor's shape, dtype and memory"),
        };
        let roles = op.roles().all();
        ensure!(
            inputs.len() <= roles.len() || matches!(op, Op::Concat(_)),
            "{} takes {}, not {} inputs",
            op.tag(),
            if roles.is_empty() { "none".into() } else { roles.join(", ") },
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
            is_part_of(device_grid, [MAX_GRID_SIDE; 2]),
            "`device_grid` is {device_grid:?}; each side must be from 1 to {MAX_GRID_SIDE}"
        );
        if let Op::Sdpa(attention) = step.op {
            let grid = attention.grid.unwrap_or(device_grid);
            ensure!(
                is_part_of(grid, device_grid),
                "`grid` is {grid:?}, which is no part of the device's {device_grid:?}"
            );
            read.insert("grid".into(), json!(grid));
        }
        let mut busy_grid = device_grid;
        if let Some(rows) = rows_of_heads(step) {
            let head_parallel = stated(json, "head_parallel")?.unwrap_or(false);
            if !head_parallel && rows < device_grid[0] * device_grid[1] {
                busy_grid = [rows, 1];
            }
            read.insert("head_parallel".into(), head_parallel.into());
        }
        let dram_banks: Option<usize> = stated(json, "dram_banks")?;
        if let Some(banks) = dram_banks {
            let is_plausible = (1..=MAX_GRID_SIDE).contains(&banks);
            ensure!(is_plausible, "`dram_banks` is {banks}; it must be from 1 to {MAX_GRID_SIDE}");
            read.insert("dram_banks".into(), banks.into());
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
        let mut keys = check.labels(json, &read, Some(&step.op.call(&step.types, device_grid)))?;
        keys.extend(read.into_iter().filter(|(_, value)| !value.is_null()));
        Ok((Self { program: graph.program, device_grid, busy_grid, dram_banks }, keys))
    }

    fn step(&self) -> &Step {
        &self.program.steps[0]
    }

    /// The call with its time on a real card, in microseconds.
    pub fn timed(&self, us: f64, source: Option<String>) -> TimedCall {
        let (Step { op, types, .. }, dram_banks) = (self.step().clone(), self.dram_banks);
        TimedCall { op, types, grid: self.busy_grid, dram_banks, us, source }
    }

    pub fn predict(&self, card: &Card) -> Prediction {
        let (Step { op, types, .. }, grid) = (self.step(), self.device_grid);
        let holds = |input| shards_hold("input", input, grid, P150_DRAM_GRID[0]);
        let buffers =
            self.program.inputs.iter().try_for_each(holds).and_then(|()| op.check(types, grid));
        let refusal = self.program.assess(grid, card).refusal;
        let with_banks = card.timing_with_banks(self.dram_banks.unwrap_or(card.dram_banks));
        Prediction {
            l1_bytes: buffers.clone().ok().filter(|_| op.knows_l1(types)),
            l1_tensor_bytes: self.program.resident(|spec| spec.l1_bytes(grid) as f64)[0] as u64,
            error: buffers.err().or(refusal.map(|remark| remark.reason)),
            predicted_us: op
                .predict_us(types, self.busy_grid, &with_banks)
                .map(|us| (us * 1e3).round() / 1e3),
            extrapolated: op.extrapolated(types, self.busy_grid, card),
        }
    }
}
