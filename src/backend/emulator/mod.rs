//! Runs graphs on the CPU with Tensix arithmetic. It has no clock: times come from the timing model.

mod cache;
mod steps;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::{Backend, BackendError, Graph, Timed, TimingPlan};
use crate::hardware::{Grid, Platform};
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
        Self {
            platform: Platform {
                kind: None,
                grid,
                ttnn_version: Some(TTNN_VERSION.into()),
                board_id: None,
                facts,
            },
            cache: cache::Cache::default(),
            interrupted: Arc::default(),
        }
    }

    /// Stops between operations once `flag` is set.
    pub fn interrupted_by(self, flag: Arc<AtomicBool>) -> Self {
        Self { interrupted: flag, ..self }
    }
}

impl Backend for Emulator {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn run(&mut self, graph: &Graph) -> Result<Vec<Tensor>, BackendError> {
        self.cache.forget_dropped();
        let mut steps = steps::Steps::new(graph, &mut self.cache, self.platform.grid);
        for op in &graph.program.steps {
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(BackendError::Interrupted);
            }
            steps.run(op)?;
        }
        graph
            .program
            .outputs
            .iter()
            .map(|&output| Ok(Tensor::clone(&steps.get(output)?.tensor)))
            .collect()
    }

    fn time(&mut self, _graph: &Graph, _plan: TimingPlan) -> Result<Option<Timed>, BackendError> {
        Ok(None)
    }

    fn close(&mut self) -> Result<(), BackendError> {
        self.cache = cache::Cache::default();
        Ok(())
    }
}
