//! The sweep file of `prefill-matmul`, and its expansion to cases.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use super::axes::{Axes, Configs, Setting};
use super::check_case_count;
use super::file::{self, Axis, GateOptions, RunTable, Size, Version, distinct};
use crate::groups::grouped;
use crate::hardware::{Grid, MatmulCase};
use crate::workload::matmul::{Inputs, Problem, Trial};
use crate::{names, program};

const BUILT_IN: &str = include_str!("../../sweeps/prefill-matmul.toml");

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MatmulFile {
    #[serde(default)]
    pub version: Version,
    #[serde(default)]
    pub run: RunTable,
    #[serde(default)]
    pub gate: GateOptions,
    #[serde(default)]
    pub axes: Axes,
    #[serde(default)]
    pub settings: Vec<Axes>,
    #[serde(default)]
    pub groups: Vec<Group>,
}

/// Shapes that go together, each tried at every one of `rows` unless it has its own M.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "GroupTable")]
pub struct Group {
    pub name: String,
    pub rows: Vec<usize>,
    shapes: Vec<Shape>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupTable {
    name: String,
    rows: Option<Axis<Size>>,
    shapes: Axis<Shape>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shape {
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

impl TryFrom<GroupTable> for Group {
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

impl Group {
    fn problems(&self) -> Vec<Problem> {
        let problem = |shape: &Shape, m| Problem {
            bias: shape.bias,
            ..Problem::new(&self.name, &shape.name, [m, shape.k.0, shape.n.0])
        };
        let at_rows = self.rows.iter().flat_map(|&m| {
            self.shapes.iter().filter(|shape| shape.m.is_none()).map(move |shape| problem(shape, m))
        });
        at_rows
            .chain(self.shapes.iter().filter_map(|shape| Some(problem(shape, shape.m?.0))))
            .collect()
    }
}

impl MatmulFile {
    /// The user's file, or the default sweep. A file with no groups takes the default ones.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let mut sweep: Self = file::load(path, BUILT_IN)?;
        if sweep.groups.is_empty() {
            sweep.groups = file::load::<Self>(None, BUILT_IN)?.groups;
        }
        Ok(sweep)
    }

    /// Replaces the `rows` of the named groups, for `flag`.
    pub fn set_rows(&mut self, flag: &str, groups: &[&str], rows: &[usize]) -> Result<()> {
        let is_named = |group: &Group| groups.iter().any(|name| names::same(name, &group.name));
        ensure!(
            self.groups.iter().any(is_named),
            "{flag} is for the group {}, which the sweep lacks; use --rows",
            groups.join(" or ")
        );
        self.groups
            .iter_mut()
            .filter(|group| is_named(group))
            .for_each(|group| group.rows = rows.to_vec());
        Ok(())
    }

    /// Drops all groups but those named.
    pub fn keep_groups(&mut self, wanted: &[String]) -> Result<()> {
        let known = distinct(self.groups.iter().map(|group| group.name.clone()));
        if let Some(stranger) =
            wanted.iter().find(|name| !known.iter().any(|known| names::same(known, name)))
        {
            return Err(anyhow!(names::unknown("group", stranger, known)));
        }
        self.groups.retain(|group| wanted.iter().any(|name| names::same(name, &group.name)));
        Ok(())
    }

    pub fn problems(&self) -> Result<Vec<Problem>> {
        let count = |group: &Group| group.rows.len().max(1).saturating_mul(group.shapes.len());
        check_case_count(&[self.groups.iter().map(count).fold(0, usize::saturating_add)])?;
        Ok(self.groups.iter().flat_map(Group::problems).collect())
    }
}

/// Every setting on every problem: by dtypes, then problem, then config, then compute config.
pub fn trials(problems: &[Problem], settings: &[Setting], grid: Grid) -> Result<Vec<Trial>> {
    check_case_count(&[problems.len(), settings.len()])?;
    let mut shared = HashMap::new();
    let mut trials = Vec::new();
    for same_operands in
        grouped(settings, |setting| (setting.w_dtype, setting.a_dtype, setting.distribution))
    {
        let distribution = same_operands[0].distribution;
        for (index, problem) in problems.iter().enumerate() {
            let problem = shared.entry((index, distribution)).or_insert_with(|| {
                Arc::new(Problem {
                    inputs: Inputs { distribution, ..problem.inputs.clone() },
                    ..problem.clone()
                })
            });
            let unordered =
                same_operands.iter().flat_map(|setting| trials_of(problem, setting, grid));
            trials.extend(grouped(unordered, |trial| trial.variant.clone()).into_iter().flatten());
            check_case_count(&[trials.len()])?;
        }
    }
    Ok(trials)
}

fn trials_of(problem: &Arc<Problem>, setting: &Setting, grid: Grid) -> Vec<Trial> {
    let plain = MatmulCase::new(problem.dims, setting.w_dtype, setting.compute);
    let case =
        MatmulCase { a_dtype: setting.a_dtype, bias: problem.bias, device_grid: grid, ..plain };
    match setting.configs {
        Configs::Explicit(config) => vec![Trial::explicit(problem, MatmulCase { config, ..case })],
        Configs::Candidates(family) => {
            let candidates = program::candidates(family, &case).into_iter();
            candidates.map(|candidate| Trial::of_candidate(problem, case, candidate)).collect()
        }
    }
}
