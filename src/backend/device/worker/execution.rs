//! Running a program's steps on a driver, with each result poisoned first where it will be checked.

use std::ops::Range;

use super::{Driver, Heartbeat, Launch, Result};
use crate::backend::BackendError;
use crate::graph::{Program, Step, Value};
use crate::hardware::Memory;
use crate::ops::Op;
use crate::tensor::Tensor;

/// What a buffer holds until an operation writes it, so that a skipped element cannot pass for right.
const POISON: f32 = f32::NAN;
/// How often a step is run in the hope that its result lands on the poison.
const MAX_POISONINGS: usize = 4;
/// Poisoning ahead takes several f32 copies of the result on the host, so it stops at 256 MiB a copy.
const MAX_TILES_POISONED_AHEAD: usize = 1 << 16;

/// The operands, and the results that are still needed.
pub(super) struct LiveBuffers<'a, Buffer> {
    inputs: Vec<&'a Buffer>,
    results: Vec<Vec<Option<Buffer>>>,
}

impl<Buffer> LiveBuffers<'_, Buffer> {
    pub fn get(&self, value: Value) -> Result<&Buffer> {
        let buffer = match value {
            Value::Input(index) => self.inputs.get(index).copied(),
            Value::Result { step, part } => {
                self.results.get(step).and_then(|parts| parts.get(part)?.as_ref())
            }
        };
        buffer.ok_or_else(|| BackendError::Failed(format!("the graph has no value {value:?}")))
    }
}

pub(super) struct Execution<'a, D: Driver> {
    pub driver: &'a D,
    pub program: &'a Program,
    pub values: LiveBuffers<'a, D::Buffer>,
    calls: Vec<Launch<D::Buffer>>,
    freed_after: Vec<Vec<Value>>,
}

impl<'a, D: Driver> Execution<'a, D> {
    pub fn prepare(
        driver: &'a D,
        program: &'a Program,
        operands: Vec<&'a D::Buffer>,
    ) -> Result<Self> {
        let calls = program.steps.iter().map(|step| driver.prepare(step)).collect::<Result<_>>()?;
        Ok(Self {
            driver,
            program,
            values: LiveBuffers { inputs: operands, results: Vec::new() },
            calls,
            freed_after: program.freed_after(),
        })
    }

    /// Waits for each step, so that a fault is pinned on the right one.
    pub fn run_step_by_step(
        &mut self,
        steps: Range<usize>,
        poison: bool,
        heartbeat: &mut Heartbeat,
    ) -> Result<()> {
        self.values.results.truncate(steps.start);
        for step in steps {
            let name = self.program.steps[step].op.name();
            heartbeat.report(&format!(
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
            let results = self.launch(step)?;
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
        for &value in &self.freed_after[step] {
            let Value::Result { step: maker, part } = value else { continue };
            if let Some(result) =
                self.values.results.get_mut(maker).and_then(|parts| parts.get_mut(part))
            {
                *result = None;
            }
        }
    }

    fn launch(&self, step: usize) -> Result<Vec<D::Buffer>> {
        let inputs = self.program.steps[step].inputs.try_map(|&value| self.values.get(value))?;
        self.calls[step](&inputs.0)
    }

    fn call_and_wait(&self, step: usize) -> Result<Vec<D::Buffer>> {
        let results = self.launch(step)?;
        self.driver.synchronize()?;
        Ok(results)
    }

    /// ttnn allocates a result itself, but in the same place when asked again. So the step runs, its
    /// results are poisoned and freed, and it runs again; the addresses prove that this worked.
    fn call_on_poison(&self, step: usize) -> Result<Vec<D::Buffer>> {
        let Step { op, inputs, .. } = &self.program.steps[step];
        let arguments = inputs.present().map(|&value| self.values.get(value));
        let sources = self.addresses(arguments.collect::<Result<Vec<_>>>()?)?;
        let mut poisoned = Vec::from_iter(self.poison_likely_place(&self.program.steps[step])?);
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
            op.name()
        )))
    }

    /// Poisoning a product's place beforehand saves running the costliest step twice.
    fn poison_likely_place(&self, step: &Step) -> Result<Option<u64>> {
        let (Op::Matmul(_), [output]) = (&step.op, &step.types.outputs[..]) else {
            return Ok(None);
        };
        if output.memory != Memory::default() || output.tiles() > MAX_TILES_POISONED_AHEAD {
            return Ok(None);
        }
        let poison = Tensor::from_rows(output.shape.clone(), |_, row| row.fill(POISON));
        self.driver.address(&self.driver.upload(&poison, output)?).map(Some)
    }

    /// A result that is only a view of one of `sources` is spared.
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
