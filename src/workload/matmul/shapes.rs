//! Which shapes a run holds: a sweep file's groups, or those that the flags give.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Problem, WeightOptions};
use crate::names::{self, List};
use crate::notes;
use crate::sweep::check_case_count;
use crate::sweep::file::{Axis, Size, distinct, named, parse_sizes};

/// A group's shapes are tried at every one of its `rows`, unless they have their own M.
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

pub fn problems_of(groups: &[Group]) -> Result<Vec<Problem>> {
    let count = |group: &Group| group.rows.len().max(1).saturating_mul(group.shapes.len());
    check_case_count(&[groups.iter().map(count).fold(0, usize::saturating_add)])?;
    Ok(groups.iter().flat_map(Group::problems).collect())
}

/// A flag replaces the `rows` of the groups that it is for, or of all if it names none.
pub struct RowsFlag<'a> {
    pub flag: &'a str,
    pub groups: &'a [&'a str],
    pub rows: Vec<usize>,
}

impl<'a> RowsFlag<'a> {
    pub fn new(flag: &'a str, groups: &'a [&'a str], rows: &Option<List<Size>>) -> Self {
        Self {
            flag,
            groups,
            rows: rows.iter().flat_map(|list| &list.0).map(|size| size.0).collect(),
        }
    }

    pub fn is_for(&self, group: &str) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|name| names::same(name, group))
    }

    pub fn apply(&self, groups: &mut [Group]) -> Result<()> {
        ensure!(
            groups.iter().any(|group| self.is_for(&group.name)),
            "{} is for the group {}, which the sweep lacks; use --rows",
            self.flag,
            self.groups.join(" or ")
        );
        let meant = groups.iter_mut().filter(|group| self.is_for(&group.name));
        meant.for_each(|group| group.rows.clone_from(&self.rows));
        Ok(())
    }
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Shapes")]
pub struct ShapeFlags {
    /// The sweep's groups to run; the built-in ones are llm, siglip and qwenvit [default: all]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["shape", "weights"])]
    groups: Option<List<String>>,

    /// Rows (M) for every group or layer [default with --weights: the activations', or 256]
    #[arg(long, value_name = "LIST", conflicts_with = "shape")]
    rows: Option<List<Size>>,

    /// A shape to run instead of the groups; may be repeated
    #[arg(long, value_name = "MxKxN", value_parser = parse_sizes::<3>, conflicts_with = "weights")]
    shape: Vec<[usize; 3]>,

    #[command(flatten)]
    #[serde(flatten)]
    pub tensors: WeightOptions,
}

impl ShapeFlags {
    pub fn rows(&self) -> RowsFlag<'_> {
        RowsFlag::new("--rows", &[], &self.rows)
    }

    /// Sets the rows of `groups` from `--rows` and then from `others`, and returns the chosen shapes.
    pub fn problems(&self, groups: &mut [Group], others: &[RowsFlag]) -> Result<Vec<Problem>> {
        let own = self.rows();
        let flags = || [&own].into_iter().chain(others).filter(|flag| !flag.rows.is_empty());
        flags().try_for_each(|flag| flag.apply(groups))?;
        let problems = if let Some(problems) = self.tensors.problems(&own.rows)? {
            problems
        } else if !self.shape.is_empty() {
            let custom = |&dims| Problem::new("custom", "matmul", dims);
            distinct(&self.shape).into_iter().map(custom).collect()
        } else if let Some(List(wanted)) = &self.groups {
            problems_of(&named("group", groups, wanted, |group| &group.name)?)?
        } else {
            problems_of(groups)?
        };
        for flag in flags() {
            let is_set =
                |each: &Problem| flag.is_for(&each.group) && flag.rows.contains(&each.dims[0]);
            if !problems.iter().any(is_set) {
                notes::no_effect(flag.flag, "on the chosen shapes");
            }
        }
        Ok(problems)
    }
}
