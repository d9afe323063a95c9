//! A plan as a sweep file.

use anyhow::Result;

use crate::hardware::Grid;
use crate::metrics::Limits;
use crate::precision::{Variant, VariantFile};
use crate::sweep::file::{GridSize, RunTable};
use crate::sweep::gate::{GateKind, StatedGate};

impl<K: GateKind + Default> VariantFile<K> {
    pub fn of_plan(variants: Vec<Variant>, gate: Limits, grid: Grid, seed: u64) -> Self {
        Self {
            run: RunTable { grid: Some(GridSize(grid)), seed: Some(seed), ..RunTable::default() },
            gate: StatedGate::new(gate),
            variants,
            ..Self::default()
        }
    }

    /// Returns its text, under a comment that says which `flags` the `runner` needs to repeat it.
    pub fn written_by(&self, planner: &str, runner: &str, flags: &str) -> Result<String> {
        Ok(format!(
            "# Written by `gr00t-bench {planner}`. Run it with `gr00t-bench {runner} --sweep FILE`,\n\
             # with the {flags} that it was planned for.\n\n{}",
            toml::to_string(self)?
        ))
    }
}
