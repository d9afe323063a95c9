//! What `prefill-matmul` and `tune` share: their flags, and how they begin.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::axes::MatmulFlags;
use super::run_options::RunOptions;
use super::session::Session;
use super::shapes::ShapeFlags;
use crate::sweep::gate::StatedGate;
use crate::workload::Check;
use crate::workload::matmul::{MatmulAxes, MatmulSweepFile};

#[derive(clap::Args, Serialize)]
pub(super) struct MatmulOptions {
    #[command(flatten)]
    #[serde(flatten)]
    axes: MatmulFlags,

    #[command(flatten)]
    #[serde(flatten)]
    pub shapes: ShapeFlags,

    #[command(flatten)]
    #[serde(skip)]
    pub gate: StatedGate,

    #[command(flatten)]
    #[serde(skip)]
    pub run: RunOptions,
}

impl MatmulOptions {
    /// Loads the `sweep` file or the built-in one, and starts a session with its gate, grid and seed.
    pub fn begin(
        &self,
        sweep: Option<&Path>,
        default_out: &str,
        check: Check,
    ) -> Result<(MatmulSweepFile, Session<'_>)> {
        self.shapes.check()?;
        let sweep = MatmulSweepFile::load(sweep)?;
        let gate = self.gate.over(&sweep.gate)?;
        let session = Session::new(&self.run, default_out, sweep.run, gate, check)?;
        Ok((sweep, session))
    }

    /// Returns the axes that the flags state.
    pub fn axes(&self) -> MatmulAxes {
        self.axes.axes(self.run.backend.device.stated_memory())
    }
}
