//! The sweep file of `attention`, and its expansion to cases.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Shape;
use crate::groups::grouped;
use crate::hardware::{ComputeConfig, DType, Fidelity, TILE};
use crate::metrics::{Figure, Measure};
use crate::record::AttentionProblem;
use crate::sweep::axes::{AxisTable, axis_table};
use crate::sweep::check_case_count;
use crate::sweep::file::{self, Axis, RunTable, Size, Version, named};
use crate::sweep::gate::{GateKind, StatedGate};

const BUILT_IN: &str = include_str!("../../../sweeps/attention.toml");

/// The shapes that come from `--shape` or `--inputs` make up this group.
const OWN_GROUP: &str = "custom";

/// A chunk holds this many rows, which fill whole tiles.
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

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttentionGate;

impl GateKind for AttentionGate {
    const DEFAULTS: &'static [Figure] =
        &[(Measure::Cosine, Some(0.999)), (Measure::RelL2, None), (Measure::Gain, None)];
}

axis_table! {
    struct AttentionAxes {
        kv_heads: Size;
        causal: bool = false;
        kv_dtype: DType = AttentionSetting::GR00T.kv_dtype;
        fidelity: Fidelity = AttentionSetting::GR00T.fidelity;
        fp32_acc: bool = AttentionSetting::GR00T.fp32_acc;
        q_chunk: Chunk = Chunk(AttentionSetting::GR00T.q_chunk);
        k_chunk: Chunk = Chunk(AttentionSetting::GR00T.k_chunk);
        math_approx_mode: bool = false;
        exp_approx_mode: bool = false;
    } => (Option<Size>, bool, AttentionSetting) {
        let (q_chunk, k_chunk) = (q_chunk.0, k_chunk.0);
        let setting = AttentionSetting {
            kv_dtype, fidelity, fp32_acc, q_chunk, k_chunk, math_approx_mode, exp_approx_mode,
        };
        (kv_heads, causal, setting)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AttentionSetting {
    pub kv_dtype: DType,
    pub fidelity: Fidelity,
    pub fp32_acc: bool,
    pub q_chunk: usize,
    pub k_chunk: usize,
    pub math_approx_mode: bool,
    pub exp_approx_mode: bool,
}

impl AttentionSetting {
    /// The GR00T port uses this setting.
    pub const GR00T: Self = Self {
        kv_dtype: DType::Bf16,
        fidelity: Fidelity::HiFi2,
        fp32_acc: false,
        q_chunk: 64,
        k_chunk: 64,
        math_approx_mode: false,
        exp_approx_mode: false,
    };

    pub fn label(&self) -> String {
        let Self { kv_dtype, fidelity, fp32_acc, q_chunk, k_chunk, .. } = *self;
        let compute = ComputeConfig::new(fidelity, fp32_acc).label();
        let math = if self.math_approx_mode { "_math_approx" } else { "" };
        let exp = if self.exp_approx_mode { "_exp_approx" } else { "" };
        format!("{kv_dtype}_{compute}_q{q_chunk}_k{k_chunk}{math}{exp}")
    }

    pub fn compute(&self) -> ComputeConfig {
        let plain = ComputeConfig::new(self.fidelity, self.fp32_acc);
        ComputeConfig { math_approx_mode: self.math_approx_mode, ..plain }
    }
}

#[derive(Debug, Clone)]
pub struct AttentionCase {
    pub group: String,
    pub problem: AttentionProblem,
    /// The baseline on the host has no setting.
    pub setting: Option<AttentionSetting>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    shapes: Axis<Shape>,
    #[serde(default)]
    axes: AttentionAxes,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AttentionSweepFile {
    #[serde(rename = "version")]
    _version: Version,
    pub run: RunTable,
    pub gate: StatedGate<AttentionGate>,
    axes: AttentionAxes,
    groups: Vec<Group>,
}

impl AttentionSweepFile {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        file::load(path, BUILT_IN)
    }

    /// Returns the cases of the named groups and of the user's own `shapes`, or with neither those
    /// of every group. Each problem starts with its baseline. One that cannot be is left out and named.
    pub fn cases(
        &self,
        names: &[String],
        shapes: &[Shape],
        flags: &AttentionAxes,
    ) -> Result<Vec<AttentionCase>> {
        let mut groups = match (names, shapes) {
            ([], []) => self.groups.clone(),
            _ => named("group", &self.groups, names, |group| &group.name)?,
        };
        let shapes = Axis(shapes.to_vec());
        groups.push(Group { name: OWN_GROUP.into(), shapes, axes: AttentionAxes::default() });

        let (mut seen, mut cases, mut impossible) = (HashSet::new(), Vec::new(), Vec::new());
        for Group { name, shapes: Axis(shapes), axes } in groups {
            let points = flags.over(&axes.over(&self.axes)).cross()?;
            let forms = grouped(&points, |&(kv_heads, causal, _)| (kv_heads, causal));
            for (&shape, points) in
                shapes.iter().flat_map(|shape| forms.iter().map(move |form| (shape, form)))
            {
                let &(kv_heads, causal, _) = points[0];
                let kv_heads = kv_heads.map_or(shape.heads, |Size(heads)| heads);
                let problem = AttentionProblem { shape, kv_heads, causal };
                if let Some(reason) = why_impossible(problem) {
                    impossible.push(reason);
                    continue;
                }
                let settings = [None].into_iter().chain(points.iter().map(|point| Some(point.2)));
                let fresh = settings.filter(|&setting| seen.insert((problem, setting)));
                let case = |setting| AttentionCase { group: name.clone(), problem, setting };
                cases.extend(fresh.map(case));
                check_case_count(&[cases.len()])?;
            }
        }
        for reason in file::distinct(impossible) {
            if cases.is_empty() {
                bail!(reason);
            }
            log::warn!("{reason}, so those cases are left out");
        }
        ensure!(
            !cases.is_empty(),
            "the sweep has no shapes; add a [[groups]] table, --shape or --inputs"
        );
        Ok(cases)
    }
}

fn why_impossible(
    AttentionProblem { shape, kv_heads, causal }: AttentionProblem,
) -> Option<String> {
    if !shape.heads.is_multiple_of(kv_heads) {
        return Some(format!("the heads of {shape} cannot share {kv_heads} K/V heads evenly"));
    }
    let is_cross = shape.kv_seq != shape.seq;
    (causal && is_cross)
        .then(|| format!("causal attention needs as many keys as queries, unlike {shape}"))
}
