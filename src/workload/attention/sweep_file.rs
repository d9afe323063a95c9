//! The sweep file of `attention`, and its expansion to cases.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::case::{AttentionCase, AttentionSetting};
use crate::groups::grouped;
use crate::hardware::{ComputeConfig, DType, Fidelity, TILE};
use crate::metrics::{Figure, Measure};
use crate::record::{AttentionProblem, AttentionShape};
use crate::sweep::axes::{AxisTable, axis_table};
use crate::sweep::check_case_count;
use crate::sweep::file::{self, Axis, RunTable, Size, Version, named};
use crate::sweep::gate::{GateKind, StandardGate, StatedGate};

const BUILT_IN: &str = include_str!("../../../sweeps/attention.toml");

/// The shapes that come from `--shape` or `--inputs` make up this group.
const OWN_GROUP: &str = "custom";

/// A chunk holds this many rows, which fill whole tiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Size")]
pub struct ChunkRows(pub usize);

impl TryFrom<Size> for ChunkRows {
    type Error = String;

    fn try_from(Size(rows): Size) -> Result<Self, String> {
        let whole = rows.is_multiple_of(TILE).then_some(Self(rows));
        whole.ok_or_else(|| format!("a chunk of {rows} rows is not a multiple of {TILE}"))
    }
}

impl std::str::FromStr for ChunkRows {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Size>()?.try_into()
    }
}

impl std::fmt::Display for ChunkRows {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttentionGate;

impl GateKind for AttentionGate {
    /// A cosine is blind to an output's scale, and to its errors where the values share an offset.
    const DEFAULTS: &'static [Figure] = {
        let standard = StandardGate::DEFAULTS;
        &[(Measure::Cosine, Some(0.999)), standard[0], standard[1], standard[2]]
    };
}

axis_table! {
    struct AttentionAxes {
        kv_heads: Size;
        causal: bool = false;
        kv_dtype: DType = DType::Bf16;
        fidelity: Fidelity = Fidelity::HiFi2;
        fp32_acc: bool = false;
        q_chunk: ChunkRows = ChunkRows(64);
        k_chunk: ChunkRows = ChunkRows(64);
        math_approx_mode: bool = false;
        exp_approx_mode: bool = false;
    } => (Option<Size>, bool, AttentionSetting) {
        let compute = ComputeConfig { math_approx_mode, ..ComputeConfig::new(fidelity, fp32_acc) };
        let chunks = [q_chunk.0, k_chunk.0];
        (kv_heads, causal, AttentionSetting { kv_dtype, compute, chunks, exp_approx_mode })
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct AttentionGroup {
    name: String,
    shapes: Axis<AttentionShape>,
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
    groups: Vec<AttentionGroup>,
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
        shapes: &[AttentionShape],
        flags: &AttentionAxes,
    ) -> Result<Vec<AttentionCase>> {
        let mut groups = match (names, shapes) {
            ([], []) => self.groups.clone(),
            _ => named("group", &self.groups, names, |group| &group.name)?,
        };
        let shapes = Axis(shapes.to_vec());
        groups.push(AttentionGroup {
            name: OWN_GROUP.into(),
            shapes,
            axes: AttentionAxes::default(),
        });

        let (mut seen, mut cases, mut impossible) = (HashSet::new(), Vec::new(), Vec::new());
        for AttentionGroup { name, shapes: Axis(shapes), axes } in groups {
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
                let case =
                    |setting| AttentionCase { group: name.clone(), problem, setting, inputs: None };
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
