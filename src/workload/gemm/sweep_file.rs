//! The sweep file of `batched-gemm`, and its expansion to cases.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::GemmCase;
use crate::hardware::{ComputeConfig, DType, Fidelity, Matmul, Preset};
use crate::metrics::{Figure, Measure};
use crate::record::{Layout, Method};
use crate::sweep::axes::{AxisTable, axis_table};
use crate::sweep::file::{self, Limit, RunTable, Size, Version};
use crate::sweep::gate::{GateKind, StandardGate, StatedGate};

const BUILT_IN: &str = include_str!("../../../sweeps/batched-gemm.toml");

/// Each entry is a call of its own in the `per_entry` method.
const MAX_BATCH: usize = 4096;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GemmGate;

impl GateKind for GemmGate {
    const DEFAULTS: &'static [Figure] = {
        let standard = StandardGate::DEFAULTS;
        &[standard[0], standard[1], standard[2], (Measure::Err, Some(0.05))]
    };
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GemmSweepFile {
    #[serde(rename = "version")]
    _version: Version,
    /// This limit may also stand outside `[gate]`.
    max_err: Option<Limit>,
    pub run: RunTable,
    pub gate: StatedGate<GemmGate>,
    pub axes: BatchAxes,
}

impl GemmSweepFile {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut sweep: Self = file::load(path, BUILT_IN)?;
        if let Some(Limit(share)) = sweep.max_err {
            let inside = sweep.gate.0.0.insert(Measure::Err, Some(share));
            ensure!(inside.is_none(), "the sweep gives `max_err` both in [gate] and outside it");
        }
        Ok(sweep)
    }
}

axis_table! {
    struct BatchAxes {
        dtype: DType;
        layout: Layout;
        batch: Size;
        mnk: [Size; 3];
        preset: Preset = Preset::SdpaHifi2, hides fidelity fp32_acc packer_l1_acc;
        fidelity: Fidelity = preset.compute().fidelity;
        fp32_acc: bool = preset.compute().fp32_acc;
        packer_l1_acc: bool = preset.compute().packer_l1_acc;
        method: Method;
    } => GemmCase {
        let (Size(b), [Size(m), Size(n), Size(k)]) = (batch?, mnk?);
        let compute = ComputeConfig { packer_l1_acc, ..ComputeConfig::new(fidelity, fp32_acc) };
        GemmCase { layout: layout?, b, method: method?, matmul: Matmul::new([m, k, n], dtype?, compute) }
    }
}

impl BatchAxes {
    /// Takes each axis from these flags, else from the file, else from the default sweep.
    pub fn cases(&self, file: &Self) -> Result<Vec<GemmCase>> {
        let cases = self.over(&file.over(&GemmSweepFile::load(None)?.axes)).cross()?;
        cases.iter().try_for_each(|case| case.matmul.w_dtype.as_operand().map(drop))?;
        let batch = cases.iter().map(|case| case.b).max().unwrap_or(1);
        ensure!(batch <= MAX_BATCH, "the batch is {batch}; the limit is {MAX_BATCH}");
        Ok(cases)
    }
}
