//! The attention sweep: its file, the flags that override it, and its cases.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::check_case_count;
use super::file::{self, Axis, RunTable, Size, Version, first_given};
use crate::hardware::{ComputeConfig, DType, Fidelity, SdpaConfig, TILE};
use crate::names;
use crate::workload::attention::{GateLimits, Shape};

const BUILT_IN: &str = include_str!("../../sweeps/attention.toml");

/// The group of the shapes that come from `--shape` or `--inputs`.
const OWN_GROUP: &str = "custom";

/// A chunk's rows: whole tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Size")]
pub struct Chunk(pub usize);

impl TryFrom<Size> for Chunk {
    type Error = String;

    fn try_from(Size(rows): Size) -> Result<Self, String> {
        let whole = rows.is_multiple_of(TILE).then_some(Self(rows));
        whole.ok_or_else(|| format!("a chunk of {rows} rows is not a multiple of {TILE}"))
    }
}

impl std::str::FromStr for Chunk {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Size>()?.try_into()
    }
}

impl std::fmt::Display for Chunk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The axes that one table, or the flags, set.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Axes {
    pub fidelity: Option<Axis<Fidelity>>,
    pub fp32_acc: Option<Axis<bool>>,
    pub kv_dtype: Option<Axis<DType>>,
    pub q_chunk: Option<Axis<Chunk>>,
    pub k_chunk: Option<Axis<Chunk>>,
}

impl Axes {
    /// The setting that the GR00T port uses, for any axis that nothing else sets.
    fn fallback() -> Self {
        Self {
            fidelity: Some(Axis(vec![Fidelity::HiFi2])),
            fp32_acc: Some(Axis(vec![false])),
            kv_dtype: Some(Axis(vec![DType::Bf16])),
            q_chunk: Some(Axis(vec![Chunk(64)])),
            k_chunk: Some(Axis(vec![Chunk(64)])),
        }
    }
}

/// One point on every axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Setting {
    pub kv_dtype: DType,
    pub fidelity: Fidelity,
    pub fp32_acc: bool,
    pub q_chunk: usize,
    pub k_chunk: usize,
}

impl Setting {
    /// What the GR00T port uses.
    pub(crate) const GR00T: Self = Self {
        kv_dtype: DType::Bf16,
        fidelity: Fidelity::HiFi2,
        fp32_acc: false,
        q_chunk: 64,
        k_chunk: 64,
    };

    pub fn config(&self, shape: &Shape) -> SdpaConfig {
        let compute = ComputeConfig::new(self.fidelity, self.fp32_acc);
        let (q_chunk, k_chunk) = (self.q_chunk, self.k_chunk);
        SdpaConfig { scale: shape.scale() as f32, q_chunk, k_chunk, compute }
    }

    /// Every combination, each axis taken from the first of `layers` that sets it.
    fn crossed(layers: [&Axes; 4]) -> Result<Vec<Self>> {
        let dtypes = first_given(layers.map(|axes| &axes.kv_dtype));
        let fidelities = first_given(layers.map(|axes| &axes.fidelity));
        let accumulations = first_given(layers.map(|axes| &axes.fp32_acc));
        let q_chunks = first_given(layers.map(|axes| &axes.q_chunk));
        let k_chunks = first_given(layers.map(|axes| &axes.k_chunk));
        let lengths =
            [dtypes.len(), fidelities.len(), accumulations.len(), q_chunks.len(), k_chunks.len()];
        check_case_count(&lengths)?;
        let points = ndarray::indices(lengths).into_iter();
        Ok(points
            .map(|(dtype, fidelity, accumulation, q_chunk, k_chunk)| Self {
                kv_dtype: dtypes[dtype],
                fidelity: fidelities[fidelity],
                fp32_acc: accumulations[accumulation],
                q_chunk: q_chunks[q_chunk].0,
                k_chunk: k_chunks[k_chunk].0,
            })
            .collect())
    }
}

#[derive(Debug, Clone)]
pub struct Case {
    pub group: String,
    pub shape: Shape,
    /// `None` for the baseline on the host.
    pub setting: Option<Setting>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    shapes: Axis<Shape>,
    #[serde(default)]
    axes: Axes,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sweep {
    #[serde(default, rename = "version")]
    _version: Version,
    #[serde(default)]
    pub run: RunTable,
    #[serde(default)]
    pub gate: GateLimits,
    #[serde(default)]
    axes: Axes,
    #[serde(default)]
    groups: Vec<Group>,
}

impl Sweep {
    /// The user's file, or the built-in sweep.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        file::load(path, BUILT_IN)
    }

    /// The cases of the named groups and of the user's own `shapes`; with neither, of every group.
    /// Each shape starts with its baseline.
    pub fn cases(&self, names: &[String], shapes: &[Shape], flags: &Axes) -> Result<Vec<Case>> {
        let known = self.groups.iter().map(|group| &group.name);
        for name in names {
            let is_known = known.clone().any(|known| names::same(known, name));
            ensure!(is_known, names::unknown("group", name, known));
        }
        let takes_all = names.is_empty() && shapes.is_empty();
        let is_wanted =
            |group: &&Group| takes_all || names.iter().any(|name| names::same(&group.name, name));
        let own =
            Group { name: OWN_GROUP.into(), shapes: Axis(shapes.to_vec()), axes: Axes::default() };

        let mut seen = std::collections::HashSet::new();
        let mut cases = Vec::new();
        for group in self.groups.iter().filter(is_wanted).chain([&own]) {
            let settings = Setting::crossed([flags, &group.axes, &self.axes, &Axes::fallback()])?;
            for &shape in &group.shapes.0 {
                let settings = [None].into_iter().chain(settings.iter().copied().map(Some));
                let fresh = settings.filter(|&setting| seen.insert((shape, setting)));
                cases.extend(fresh.map(|setting| Case {
                    group: group.name.clone(),
                    shape,
                    setting,
                }));
                check_case_count(&[cases.len()])?;
            }
        }
        let cases = (!cases.is_empty()).then_some(cases);
        cases.context("the sweep has no shapes; add a [[groups]] table, --shape or --inputs")
    }
}
