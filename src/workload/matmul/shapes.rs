//! Which shapes a run holds: a sweep file's groups, or those that the flags give.

use anyhow::Result;
use serde::Deserialize;

use super::Problem;
use crate::sweep::check_case_count;
use crate::sweep::file::{Axis, Size, distinct};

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
