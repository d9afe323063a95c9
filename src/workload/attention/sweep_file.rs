//! The sweep file of `attention`, and its expansion to cases.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Shape;
use crate::hardware::{ComputeConfig, DType, Fidelity, SdpaConfig, TILE};
use crate::metrics::{Figure, Measure};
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
pub(crate) struct AttentionGate;

impl GateKind for AttentionGate {
    const DEFAULTS: &'static [Figure] =
        &[(Measure::Cosine, Some(0.999)), (Measure::RelL2, None), (Measure::Gain, None)];
}

axis_table! {
    struct AttentionAxes {
        kv_dtype: DType = AttentionSetting::GR00T.kv_dtype;
        fidelity: Fidelity = AttentionSetting::GR00T.fidelity;
        fp32_acc: bool = AttentionSetting::GR00T.fp32_acc;
        q_chunk: Chunk = Chunk(AttentionSetting::GR00T.q_chunk);
        k_chunk: Chunk = Chunk(AttentionSetting::GR00T.k_chunk);
    } => AttentionSetting {
        AttentionSetting { kv_dtype, fidelity, fp32_acc, q_chunk: q_chunk.0, k_chunk: k_chunk.0 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AttentionSetting {
    pub kv_dtype: DType,
    pub fidelity: Fidelity,
    pub fp32_acc: bool,
    pub q_chunk: usize,
    pub k_chunk: usize,
}

impl AttentionSetting {
    /// The GR00T port uses this setting.
    pub const GR00T: Self = Self {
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
}

#[derive(Debug, Clone)]
pub(crate) struct AttentionCase {
    pub group: String,
    pub shape: Shape,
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
pub(crate) struct AttentionSweepFile {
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
    /// of every group. Each shape starts with its baseline.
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

        let (mut seen, mut cases) = (HashSet::new(), Vec::new());
        for Group { name, shapes: Axis(shapes), axes } in groups {
            let settings = flags.over(&axes.over(&self.axes)).cross()?;
            for shape in shapes {
                let settings = [None].into_iter().chain(settings.iter().copied().map(Some));
                let fresh = settings.filter(|&setting| seen.insert((shape, setting)));
                let case = |setting| AttentionCase { group: name.clone(), shape, setting };
                cases.extend(fresh.map(case));
                check_case_count(&[cases.len()])?;
            }
        }
        ensure!(
            !cases.is_empty(),
            "the sweep has no shapes; add a [[groups]] table, --shape or --inputs"
        );
        Ok(cases)
    }
}
