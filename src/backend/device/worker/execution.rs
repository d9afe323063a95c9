//! Running a program's steps on a driver, with each result poisoned first where it will be checked.

use std::collections::HashMap;
use std::ops::Range;

use super::steps::{inputs, name};
use super::{Call, Driver, Progress, Result};
use crate::backend::{BackendError, Op, Program, Value};
use crate::tensor::Tensor;

/// What a buffer holds until an operation writes it, so that a skipped element cannot pass for right.
const POISON: f32 = f32::NAN;
/// How often a step is run in the hope that its result lands on the poison.
const MAX_POISONINGS: usize = 4;

/// The operands, and the results that are still needed.
pub struct Values<'a, Buffer> {
    inputs: Vec<&'a Buffer>,
    results: Vec<Vec<Option<Buffer>>>,
}

impl<Buffer> Values<'_, Buffer> {
    pub fn get(&self, value: Value) -> Result<&Buffer> {
        let buffer = match value {
            Value::Input(index) => self.inputs.get(index).copied(),
            Value::Result { step, part } => {
                self.results.get(step).and_then(|parts| parts.get(part)?.as_ref())
            }
        };
        buffer.ok_or_else(|| BackendError::Failed(format!("the graph has no value {value:?}")))
    }

    pub fn optional(&self, value: Option<Value>) -> Result<Option<&Buffer>> {
        value.map(|value| self.get(value)).transpose()
    }
}

pub struct Execution<'a, D: Driver> {
    pub driver: &'a D,
    pub program: &'a Program,
    pub values: Values<'a, D::Buffer>,
    calls: Vec<Call<D::Buffer>>,
    /// For each step, the results (step and part) that nothing needs after it.
    spent: Vec<Vec<(usize, usize)>>,
}

impl<'a, D: Driver> Execution<'a, D> {
    pub fn prepare(
        driver: &'a D,
        program: &'a Program,
        operands: Vec<&'a D::Buffer>,
    ) -> Result<Self> {
        let calls = program.steps.iter().map(|op| driver.prepare(op)).collect::<Result<_>>()?;
        let uses = program.steps.iter().enumerate();
        let last_uses: HashMap<Value, usize> = uses
            .flat_map(|(user, op)| inputs(op).into_iter().map(move |value| (value, user)))
            .collect();
        let mut spent = vec![Vec::new(); program.steps.len()];
        for (value, user) in last_uses {
            let Value::Result { step, part } = value else { continue };
            // The timed part runs many times on what the steps before it made.
            let is_hoisted = step < program.timed_from && user >= program.timed_from;
            if !is_hoisted && !program.outputs.contains(&value) {
                spent[user].push((step, part));
            }
        }
        // The order of freeing decides later addresses, so it must not vary.
        spent.iter_mut().for_each(|results| results.sort_unstable());
        Ok(Self {
            driver,
            program,
            values: Values { inputs: operands, results: Vec::new() },
            calls,
            spent,
        })
    }

    /// Waits for each step, so that a fault is pinned on the right one.
    pub fn run_step_by_step(
        &mut self,
        steps: Range<usize>,
        poison: bool,
        progress: &mut Progress,
    ) -> Result<()> {
        self.values.results.truncate(steps.start);
        for step in steps {
            let name = name(&self.program.steps[step]);
            progress.report(&format!(
                "running {name} (step {} of {})",
                step + 1,
                self.calls.len()
            ))?;
            let results =
                if poison { self.call_on_poison(step)? } else { self.call_and_wait(step)? };
            self.store(step, results);
        }
        Ok(())
    }

    /// Frees the previous call's results and queues the timed part once.
    pub fn queue_timed_part(&mut self) -> Result<()> {
        self.values.results.truncate(self.program.timed_from);
        for step in self.program.timed_from..self.calls.len() {
            let results = self.calls[step](&self.values)?;
            self.store(step, results);
        }
        Ok(())
    }

    /// Poisons the results that the timed part writes and that are still held.
    pub fn poison_timed_results(&self) -> Result<()> {
        let (hoisted, timed) = self.values.results.split_at(self.program.timed_from);
        let sources = self.values.inputs.iter().copied().chain(hoisted.iter().flatten().flatten());
        self.poison(timed.iter().flatten().flatten(), &self.addresses(sources)?)
    }

    fn store(&mut self, step: usize, results: Vec<D::Buffer>) {
        self.values.results.push(results.into_iter().map(Some).collect());
        for &(maker, part) in &self.spent[step] {
            if let Some(result) =
                self.values.results.get_mut(maker).and_then(|parts| parts.get_mut(part))
            {
                *result = None;
            }
        }
    }

    fn call_and_wait(&self, step: usize) -> Result<Vec<D::Buffer>> {
        let results = self.calls[step](&self.values)?;
        self.driver.synchronize()?;
        Ok(results)
    }

    /// ttnn allocates a result itself, but in the same place when asked again. So the step runs, its
    /// results are poisoned and freed, and it runs again; the addresses prove that this worked.
    fn call_on_poison(&self, step: usize) -> Result<Vec<D::Buffer>> {
        let op = &self.program.steps[step];
        let arguments = inputs(op).into_iter().map(|value| self.values.get(value));
        let sources = self.addresses(arguments.collect::<Result<Vec<_>>>()?)?;
        let mut poisoned = Vec::from_iter(self.poison_likely_place(op)?);
        for _ in 0..MAX_POISONINGS {
            let results = self.call_and_wait(step)?;
            let places = self.addresses(&results)?;
            if places.iter().all(|place| poisoned.contains(place) || sources.contains(place)) {
                return Ok(results);
            }
            self.poison(&results, &sources)?;
            poisoned = places;
        }
        Err(BackendError::Failed(format!(
            "the result of {} kept moving, so it cannot be poisoned",
            name(op)
        )))
    }

    /// A product's size is known, which saves running the costliest step twice.
    fn poison_likely_place(&self, op: &Op) -> Result<Option<u64>> {
        let Op::Matmul { a, case, .. } = op else { return Ok(None) };
        let mut shape = self.driver.shape(self.values.get(*a)?)?;
        shape.pop();
        shape.push(case.n);
        let poison = Tensor::from_rows(shape, |_, row| row.fill(POISON));
        self.driver.address(&self.driver.upload(&poison, case.out_dtype)?).map(Some)
    }

    /// Spares a result that is only a view of one of `sources`.
    fn poison<'b>(
        &self,
        results: impl IntoIterator<Item = &'b D::Buffer>,
        sources: &[u64],
    ) -> Result<()>
    where
        D::Buffer: 'b,
    {
        for result in results {
            if !sources.contains(&self.driver.address(result)?) {
                self.driver.fill(result, POISON)?;
            }
        }
        Ok(())
    }

    fn addresses<'b>(&self, buffers: impl IntoIterator<Item = &'b D::Buffer>) -> Result<Vec<u64>>
    where
        D::Buffer: 'b,
    {
        buffers.into_iter().map(|buffer| self.driver.address(buffer)).collect()
    }
}
