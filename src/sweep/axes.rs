//! Axes, and how flags, tuples and tables of them become a list of cases.

use std::hash::Hash;

use anyhow::Result;
use serde::Serialize;

use super::check_case_count;
use super::file::{Axis, distinct};
use crate::hardware::{Fidelity, Preset};
use crate::names::List;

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

/// Makes an axis of a list flag.
pub fn flag_axis<T: Clone>(list: &Option<List<T>>) -> Option<Axis<T>> {
    list.clone().map(|List(values)| Axis(values))
}

pub fn switch_axis(list: &Option<List<Switch>>) -> Option<Axis<bool>> {
    axis_of(list.as_ref()?.0.iter().map(|&Switch(on)| on))
}

/// A switch is `true` or `false` in a list flag, in any of the usual spellings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Switch(pub bool);

impl std::str::FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(Self(true)),
            "false" | "off" | "no" | "0" => Ok(Self(false)),
            _ => Err(crate::names::unknown("value", text, ["true", "false", "both"])),
        }
    }
}

/// Parses a list of switches, in which `both` stands for `false,true`.
pub fn switches(text: &str) -> Result<List<Switch>, String> {
    text.to_lowercase().replace("both", "false,true").parse()
}

impl std::fmt::Display for Switch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

// These flags replace a sweep's compute axes.
#[derive(Debug, Clone, Default, clap::Args, Serialize)]
pub struct ComputeFlags {
    /// Math fidelities: LoFi, HiFi2, HiFi3, HiFi4
    #[arg(long, alias = "fidelity", value_name = "LIST")]
    pub fidelities: Option<List<Fidelity>>,

    /// 32-bit accumulation: true, false or both
    #[arg(long, value_name = "LIST", value_parser = switches)]
    pub fp32_acc: Option<List<Switch>>,

    /// Accumulation by the packer in L1: true, false or both
    #[arg(long, value_name = "LIST", value_parser = switches)]
    pub packer_l1_acc: Option<List<Switch>>,

    /// Named compute configs: hifi2_fp32acc, hifi4_fp32acc, hifi4_fp32acc_noapprox, lofi_fp32acc,
    /// sdpa_hifi2, sdpa_hifi4
    #[arg(long, alias = "preset", value_name = "LIST")]
    pub presets: Option<List<Preset>>,
}
