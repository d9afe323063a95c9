//! Runs graphs on the CPU with Tensix arithmetic. It has no clock: times come from the timing model.

mod cache;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use serde_json::json;

use super::{BackendError, Executor, Timed, TimingPlan};
use crate::graph::{Graph, Operand, Value};
use crate::hardware::{Grid, Platform};
use crate::ops::Held;
use crate::tensor::Tensor;

/// The release whose kernels the emulator reproduces.
pub const TTNN_VERSION: &str = "0.81.1";

pub struct Emulator {
    platform: Platform,
    cache: cache::Cache,
    interrupted: Arc<AtomicBool>,
}

impl Emulator {
    pub fn new(grid: Grid) -> Self {
        let facts = [("arch".to_string(), json!("blackhole"))].into_iter().collect();
        Self::standing_for(Platform {
            kind: None,
            grid,
            ttnn_version: Some(TTNN_VERSION.into()),
            board_id: None,
            facts,
        })
    }

    pub fn standing_for(platform: Platform) -> Self {
        Self { platform, cache: cache::Cache::default(), interrupted: Arc::default() }
    }

    /// Stops between operations once `flag` is set.
    pub fn interrupted_by(self, flag: Arc<AtomicBool>) -> Self {
        Self { interrupted: flag, ..self }
    }
}

impl Executor for Emulator {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn run(&mut self, graph: &Graph) -> Result<Vec<Tensor>, BackendError> {
        self.cache.forget_dropped();
        if let Some(refusal) = graph.program.refusal(self.platform.grid) {
            return Err(BackendError::Illegal(refusal.reason));
        }
        let operands = Vec::from_iter(graph.operands.iter().map(|own| self.cache.upload(own)));
        let values = graph.program.walk(operands, true, |step, inputs| {
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(BackendError::Interrupted);
            }
            let operand_id = |value: &Value| match *value {
                Value::Input(index) => {
                    Some(&graph.operands[index]).filter(|own| own.is_shared()).map(Operand::id)
                }
                Value::Result { .. } => None,
            };
            let ids: Option<_> = step.inputs.present().map(operand_id).collect();
            Ok(self.cache.results(ids.zip(step.op.arithmetic_key()), || {
                let results = step.op.emulate(&step.types, inputs, self.platform.grid)?;
                Ok(results.into_iter().map(|tensor| Held::whole(tensor.into())).collect())
            })?)
        })?;
        let missing = "the graph lacks one of its outputs";
        let output = |value| Ok(Arc::clone(&values.get(value).context(missing)?.tensor));
        let outputs =
            graph.program.outputs.iter().map(output).collect::<anyhow::Result<Vec<_>>>()?;
        drop(values);
        // Only what the cache still holds is copied, and `map` does that on all cores.
        let owned = |tensor| {
            Arc::try_unwrap(tensor).unwrap_or_else(|kept: Arc<Tensor>| kept.map(|value| value))
        };
        Ok(outputs.into_iter().map(owned).collect())
    }

    fn time(&mut self, _graph: &Graph, _plan: TimingPlan) -> Result<Option<Timed>, BackendError> {
        Ok(None)
    }

    fn close(&mut self) -> Result<(), BackendError> {
        self.cache = cache::Cache::default();
        Ok(())
    }
}
