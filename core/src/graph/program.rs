//! A graph without its operands. It is plain data, so a worker process can run and time it with no
//! messages in between.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::site::Site;
use crate::hardware::l1::TENSOR_ROOM;
use crate::hardware::{Grid, Matmul, Placement, Spec};
use crate::ops::{Inputs, Op, Signature};

/// A tensor within a graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    Input(usize),
    Result { step: usize, part: usize },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub op: Op,
    pub inputs: Inputs<Value>,
    pub types: Signature,
    pub site: Option<Site>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub inputs: Vec<Spec>,
    pub steps: Vec<Step>,
    /// Steps before this one run once and are not timed.
    pub timed_from: usize,
    pub outputs: Vec<Value>,
}

impl Program {
    pub fn spec(&self, value: Value) -> Option<&Spec> {
        match value {
            Value::Input(index) => self.inputs.get(index),
            Value::Result { step, part } => self.steps.get(step)?.types.outputs.get(part),
        }
    }

    /// For each step, the results that nothing needs after it. The order of freeing decides later
    /// addresses on a device, so it never varies.
    pub fn freed_after(&self) -> Vec<Vec<Value>> {
        let mut last_users = BTreeMap::new();
        for (user, step) in self.steps.iter().enumerate() {
            last_users.extend(step.inputs.present().map(|&value| (value, user)));
        }
        let mut freed = vec![Vec::new(); self.steps.len()];
        for (value, user) in last_users {
            let Value::Result { step, .. } = value else { continue };
            // The timed part runs many times on what the steps before it made.
            let is_hoisted = step < self.timed_from && user >= self.timed_from;
            if !is_hoisted && !self.outputs.contains(&value) {
                freed[user].push(value);
            }
        }
        freed
    }

    /// Runs each step on what came before it, and returns the values by name. With `frees`, a result
    /// that is no output is dropped after its last use.
    pub fn walk<T: Clone, E: From<anyhow::Error>>(
        &self,
        inputs: impl IntoIterator<Item = T>,
        frees: bool,
        mut run: impl FnMut(&Step, &Inputs<T>) -> Result<Vec<T>, E>,
    ) -> Result<HashMap<Value, T>, E> {
        let mut values: HashMap<Value, T> = (0..).map(Value::Input).zip(inputs).collect();
        let freed = if frees { self.freed_after() } else { Vec::new() };
        for (place, step) in self.steps.iter().enumerate() {
            let get =
                |value: &Value| values.get(value).cloned().context("the graph lacks an input");
            let results = run(step, &step.inputs.try_map(get)?)?;
            values.extend((0..).map(|part| Value::Result { step: place, part }).zip(results));
            freed.get(place).into_iter().flatten().for_each(|value| drop(values.remove(value)));
        }
        Ok(values)
    }

    /// Removes a step that has one result. Whatever took that takes the step's first input instead.
    pub fn bypass(&mut self, place: usize) {
        let source = self.steps.remove(place).inputs[0];
        self.timed_from -= usize::from(place < self.timed_from);
        let inputs = self.steps.iter_mut().flat_map(|step| step.inputs.0.iter_mut().flatten());
        for value in inputs.chain(&mut self.outputs) {
            match value {
                Value::Result { step, .. } if *step == place => *value = source,
                Value::Result { step, .. } if *step > place => *step -= 1,
                _ => {}
            }
        }
    }

    /// Tells each step what other tensors hold of L1 while it runs, since ttnn sizes its own
    /// configs to the room that is left.
    pub fn settle_l1(&mut self, grid: Grid) {
        let resident = self.resident(|spec| spec.l1_bytes(grid) as f64);
        for (Step { op, types, .. }, all) in self.steps.iter_mut().zip(resident) {
            let own: u64 = types
                .inputs
                .present()
                .take(2)
                .chain(&types.outputs)
                .map(|spec| spec.l1_bytes(grid))
                .sum();
            types.l1_room =
                TENSOR_ROOM.saturating_sub((all as u64).saturating_sub(types.l1_bytes(grid)));
            if let Op::Matmul(case) = op {
                case.l1_taken = (all as u64).saturating_sub(own);
            }
        }
    }

    /// Moves every tensor that is interleaved in DRAM to L1, as `replay --memory L1` asks.
    pub fn move_to_l1(&mut self) {
        let mut placements =
            Vec::from_iter(self.inputs.iter_mut().map(|spec| &mut spec.memory.placement));
        for Step { op, types, .. } in &mut self.steps {
            let specs = types.inputs.0.iter_mut().flatten().chain(&mut types.outputs);
            placements.extend(specs.map(|spec| &mut spec.memory.placement));
            if let Op::Matmul(Matmul { memory, .. }) = op {
                placements.extend([&mut memory.a, &mut memory.w, &mut memory.out]);
            }
        }
        placements
            .into_iter()
            .filter(|own| **own == Placement::Dram)
            .for_each(|own| *own = Placement::L1);
        // Attention takes its mask only from DRAM.
        for Step { op, inputs, types, .. } in &mut self.steps {
            if let (Op::Sdpa(_), Some(&Value::Input(mask))) = (op, inputs.optional(3)) {
                self.inputs[mask].memory = Placement::Dram.into();
                types.inputs.0[3] = Some(self.inputs[mask].clone());
            }
        }
    }

    /// For each step, the total `size` of the tensors that exist while it runs.
    pub fn resident(&self, size: impl Fn(&Spec) -> f64) -> Vec<f64> {
        let mut total: f64 = self.inputs.iter().map(&size).sum();
        let during = |(step, freed): (&Step, Vec<Value>)| {
            let (before, peak) = (total, total + step.types.outputs.iter().map(&size).sum::<f64>());
            total =
                peak - freed.iter().filter_map(|&value| self.spec(value)).map(&size).sum::<f64>();
            if step.op.shares_buffer(&step.types) { before } else { peak }
        };
        self.steps.iter().zip(self.freed_after()).map(during).collect()
    }
}
