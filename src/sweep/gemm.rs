//! The sweep file of `batched-gemm`, and its expansion to cases.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::axes::Axes;
use super::check_case_count;
use super::file::{self, Axis, GateOptions, Limit, RunTable, Size, Version, first_given};
use crate::hardware::{DType, Fidelity, Preset};
use crate::workload::gemm::{GemmCase, GemmShape, Layout, Method};

const BUILT_IN: &str = include_str!("../../sweeps/batched-gemm.toml");

/// Each entry is a call of its own in the `per_entry` method.
const MAX_BATCH: usize = 4096;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GemmFile {
    #[serde(default)]
    pub version: Version,
    pub max_err: Option<Limit>,
    #[serde(default)]
    pub run: RunTable,
    #[serde(default)]
    pub gate: GateOptions,
    #[serde(default)]
    pub axes: GemmAxes,
}

/// All are crossed.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GemmAxes {
    pub dtype: Option<Axis<DType>>,
    pub layout: Option<Axis<Layout>>,
    pub batch: Option<Axis<Size>>,
    pub mnk: Option<Axis<[Size; 3]>>,
    pub method: Option<Axis<Method>>,
    pub preset: Option<Axis<Preset>>,
    pub fidelity: Option<Axis<Fidelity>>,
    pub fp32_acc: Option<Axis<bool>>,
    pub packer_l1_acc: Option<Axis<bool>>,
}

impl GemmAxes {
    fn compute(&self) -> Axes {
        let Self { preset, fidelity, fp32_acc, packer_l1_acc, .. } = self.clone();
        Axes { preset, fidelity, fp32_acc, packer_l1_acc, ..Axes::default() }
    }
}

impl GemmFile {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        file::load(path, BUILT_IN)
    }

    /// Each axis comes from the flags, else this file, else the default sweep.
    pub fn cases(&self, flags: &GemmAxes, compute_flags: Axes) -> Result<Vec<GemmCase>> {
        let layers = [flags, &self.axes, &Self::load(None)?.axes];
        let dtypes = first_given(layers.map(|axes| &axes.dtype));
        let layouts = first_given(layers.map(|axes| &axes.layout));
        let batches = first_given(layers.map(|axes| &axes.batch));
        let sizes = first_given(layers.map(|axes| &axes.mnk));
        let methods = first_given(layers.map(|axes| &axes.method));
        let computes =
            compute_flags.over(&self.axes.compute().over(&layers[2].compute())).computes();
        check_case_count(&[
            dtypes.len(),
            layouts.len(),
            batches.len(),
            sizes.len(),
            methods.len(),
            computes.len(),
        ])?;

        let mut shapes = Vec::new();
        for &layout in &layouts {
            for &Size(b) in &batches {
                anyhow::ensure!(b <= MAX_BATCH, "the batch is {b}; the limit is {MAX_BATCH}");
                shapes.extend(sizes.iter().map(|&[Size(m), Size(n), Size(k)]| GemmShape {
                    layout,
                    b,
                    m,
                    n,
                    k,
                }));
            }
        }
        let mut cases = Vec::new();
        for &dtype in &dtypes {
            for &shape in &shapes {
                for &compute in &computes {
                    cases.extend(methods.iter().map(|&method| GemmCase {
                        shape,
                        dtype,
                        compute,
                        method,
                    }));
                }
            }
        }
        Ok(cases)
    }
}
