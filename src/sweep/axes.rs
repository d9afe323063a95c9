//! Axes, and how flags, tuples and tables of them become a list of cases.

use std::hash::Hash;

use anyhow::Result;

use super::check_case_count;
use super::file::{Axis, distinct};

/// A table gives values to some axes. The flags make one, and so does each table of a sweep file.
pub trait AxisTable: Sized {
    /// A point has one value on every axis.
    type Point: Clone + Eq + Hash;

    /// Returns these axes, with those that they leave out taken from `base`.
    fn over(&self, base: &Self) -> Self;

    /// Returns every distinct combination of values. The last axis changes fastest.
    fn cross(&self) -> Result<Vec<Self::Point>>;

    /// Lays these flags over each tuple, and each tuple over the `crossed` axes.
    fn layered(&self, tuples: &[Self], crossed: &Self) -> Vec<Self> {
        let tuples = if tuples.is_empty() { std::slice::from_ref(crossed) } else { tuples };
        tuples.iter().map(|tuple| self.over(&tuple.over(crossed))).collect()
    }

    /// Returns the distinct points of all the tables, in their order.
    fn cross_all(tables: impl Iterator<Item = Self>) -> Result<Vec<Self::Point>> {
        let mut points = Vec::new();
        for table in tables {
            points.extend(table.cross()?);
            check_case_count(&[points.len()])?;
        }
        Ok(distinct(points))
    }
}

/// Defines an [`AxisTable`] that a sweep file can hold, and the expression that makes its points.
///
/// Each line is `key | "alias": Type = default, hides other keys;`. A default may use the axes above
/// it, and an axis without one has an `Option` for its value. Where an axis is given, the lower
/// layers lose the axes that it hides.
macro_rules! axis_table {
    ($(#[$meta:meta])* struct $table:ident {
        $($axis:ident $(| $alias:literal)*: $type:ty $(= $default:expr)? $(, hides $($hidden:ident)+)?;)+
    } => $point:ty $make:block) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $table {
            $($(#[serde(alias = $alias)])* pub $axis: Option<$crate::sweep::file::Axis<$type>>),+
        }

        impl $crate::sweep::axes::AxisTable for $table {
            type Point = $point;

            #[allow(unused_mut)]
            fn over(&self, base: &Self) -> Self {
                let mut base = base.clone();
                $($(if self.$axis.is_some() { $(base.$hidden = None;)+ })?)+
                Self { $($axis: self.$axis.clone().or(base.$axis)),+ }
            }

            #[allow(unused_variables)]
            fn cross(&self) -> anyhow::Result<Vec<$point>> {
                $(let $axis = $crate::sweep::axes::choices(&self.$axis);)+
                let lengths = [$($axis.len()),+];
                $crate::sweep::check_case_count(&lengths)?;
                let point = |index: ndarray::IxDyn| {
                    let mut places = ndarray::Dimension::slice(&index).iter();
                    $(let $axis = $axis[*places.next()?] $(.unwrap_or($default))?;)+
                    Some($make)
                };
                let points = ndarray::indices(&lengths[..]).into_iter().filter_map(point);
                Ok($crate::sweep::file::distinct(points))
            }
        }
    };
}
pub(crate) use axis_table;

/// Returns an axis's distinct values, or one `None` if it is not given.
pub fn choices<T: Clone + Eq + Hash>(axis: &Option<Axis<T>>) -> Vec<Option<T>> {
    axis.clone().map_or(vec![None], |Axis(values)| distinct(values.into_iter().map(Some)))
}

/// Makes an axis of the values, unless there are none.
pub fn axis_of<T>(values: impl IntoIterator<Item = T>) -> Option<Axis<T>> {
    Some(Axis(Vec::from_iter(values))).filter(|Axis(values)| !values.is_empty())
}
