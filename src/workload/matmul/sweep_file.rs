//! The sweep file of `prefill-matmul` and `tune`, and its expansion to cases.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{ConfigSource, MatmulAxes, MatmulProblem, MatmulSetting, MatmulTrial};
use crate::groups::grouped;
use crate::hardware::{Matmul, MatmulFamily};
use crate::ops::matmul::{candidates, why_no_candidates};
use crate::sweep::check_case_count;
use crate::sweep::file::{self, Axis, RunTable, Size, Version, distinct};
use crate::sweep::gate::StatedGate;
use crate::workload::Conditions;

const BUILT_IN: &str = include_str!("../../../sweeps/prefill-matmul.toml");

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MatmulSweepFile {
    #[serde(rename = "version")]
    _version: Version,
    pub run: RunTable,
    pub gate: StatedGate,
    pub axes: MatmulAxes,
    pub settings: Vec<MatmulAxes>,
    pub groups: Vec<ShapeGroup>,
}

impl MatmulSweepFile {
    /// Reads the user's file, or else the default sweep. A file with no groups takes the default ones.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut sweep: Self = file::load(path, BUILT_IN)?;
        if sweep.groups.is_empty() {
            sweep.groups = Self::load(None)?.groups;
        }
        Ok(sweep)
    }
}

/// A group's shapes are tried at every one of its `rows`, unless they have their own M.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "GroupTable")]
pub struct ShapeGroup {
    pub name: String,
    pub rows: Vec<usize>,
    shapes: Vec<ListedShape>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupTable {
    name: String,
    rows: Option<Axis<Size>>,
    shapes: Axis<ListedShape>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedShape {
    name: String,
    #[serde(rename = "M")]
    m: Option<Size>,
    #[serde(rename = "K")]
    k: Size,
    #[serde(rename = "N")]
    n: Size,
    #[serde(default)]
    bias: bool,
}

impl TryFrom<GroupTable> for ShapeGroup {
    type Error = String;

    fn try_from(
        GroupTable { name, rows, shapes: Axis(shapes) }: GroupTable,
    ) -> Result<Self, String> {
        if let Some(shape) = shapes.iter().find(|shape| shape.m.is_none() && rows.is_none()) {
            return Err(format!(
                "shape {:?} has no `M`, and its group {name:?} has no `rows`",
                shape.name
            ));
        }
        let rows = distinct(rows.iter().flat_map(|axis| &axis.0).map(|&Size(rows)| rows));
        Ok(Self { name, rows, shapes })
    }
}

impl ShapeGroup {
    fn problems(&self) -> Vec<MatmulProblem> {
        let problem = |shape: &ListedShape, m| MatmulProblem {
            bias: shape.bias,
            ..MatmulProblem::new(&self.name, &shape.name, [m, shape.k.0, shape.n.0])
        };
        let at_rows = self.rows.iter().flat_map(|&m| {
            self.shapes.iter().filter(|shape| shape.m.is_none()).map(move |shape| problem(shape, m))
        });
        at_rows
            .chain(self.shapes.iter().filter_map(|shape| Some(problem(shape, shape.m?.0))))
            .collect()
    }
}

pub fn problems_of(groups: &[ShapeGroup]) -> Result<Vec<MatmulProblem>> {
    let count = |group: &ShapeGroup| group.rows.len().max(1).saturating_mul(group.shapes.len());
    check_case_count(&[groups.iter().map(count).fold(0, usize::saturating_add)])?;
    Ok(groups.iter().flat_map(ShapeGroup::problems).collect())
}

/// Tries every setting on every problem: by dtypes, then problem, then config, then the rest.
pub fn trials(
    problems: &[MatmulProblem],
    settings: &[MatmulSetting],
    conditions: &Conditions,
) -> Result<Vec<MatmulTrial>> {
    check_case_count(&[problems.len(), settings.len()])?;
    let operands = |each: &&MatmulSetting| (each.case.w_dtype, each.case.a_dtype, each.task());
    let (mut varied, mut trials, mut gaps) = (HashMap::new(), Vec::new(), Vec::new());
    for alike in grouped(settings, operands) {
        for (index, problem) in problems.iter().enumerate() {
            let key = (index, alike[0].task());
            let problem = varied.entry(key).or_insert_with(|| alike[0].vary(problem));
            let found = alike.iter().map(|setting| trials_of(problem, setting, conditions));
            let unordered = found.filter_map(|found| found.map_err(|why| gaps.push(why)).ok());
            let by_config = grouped(unordered.flatten(), |trial| trial.variant.clone());
            trials.extend(by_config.into_iter().flatten());
            check_case_count(&[trials.len()])?;
        }
    }
    let describe = |gaps: &Vec<Gap>| match &gaps[..] {
        [(family, only)] => format!("{family} {only}"),
        all => format!("{} at {} settings, such as {}", all[0].0, all.len(), all[0].1),
    };
    let gaps: Vec<_> = grouped(distinct(gaps), |gap| gap.0).iter().map(describe).collect();
    ensure!(
        gaps.is_empty() || !trials.is_empty(),
        "there is no config for {}",
        gaps.join(", or for ")
    );
    gaps.iter().for_each(|gap| log::info!("note: left out {gap}"));
    Ok(trials)
}

/// A gap is a family that has no config for some placements, with those and the reason.
type Gap = (MatmulFamily, String);

fn trials_of(
    problem: &Arc<MatmulProblem>,
    setting: &MatmulSetting,
    conditions: &Conditions,
) -> Result<Vec<MatmulTrial>, Gap> {
    let case = setting.case_of(problem, conditions);
    let family = match setting.configs {
        ConfigSource::Candidates(family) => family,
        ConfigSource::Explicit(config) => {
            return Ok(vec![MatmulTrial::explicit(problem, Matmul { config, ..case })]);
        }
    };
    let found = candidates(family, &case);
    if found.is_empty() {
        let [a, w, out] = case.memory.all();
        let why = why_no_candidates(family, &case);
        return Err((family, format!("with a in {a}, w in {w} and out in {out}, because {why}")));
    }
    Ok(found.into_iter().map(|each| MatmulTrial::of_candidate(problem, case, each)).collect())
}
