//! What all sweep files share: TOML with line numbers in its errors, and checked values.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::hardware::{Grid, MAX_DIMENSION, MAX_GRID_SIDE};
use crate::{names, text};

/// Reads the user's file at `path`, or else the `built_in` text.
pub fn load<T: DeserializeOwned>(path: Option<&Path>, built_in: &str) -> Result<T> {
    match path {
        Some(path) => {
            parse(&text::read(path, text::MAX_SETTINGS_BYTES)?, &path.display().to_string())
        }
        None => parse(built_in, "the built-in sweep"),
    }
}

/// `origin` names the text in errors.
pub fn parse<T: DeserializeOwned>(source: &str, origin: &str) -> Result<T> {
    // An empty file is more likely a failed download than a wish for the defaults.
    anyhow::ensure!(!source.trim().is_empty(), "{origin} is empty");
    toml::from_str(source).map_err(|error| {
        let message = error.message().trim_end();
        match error.span() {
            Some(span) => {
                let breaks = source.bytes().take(span.start).filter(|&byte| byte == b'\n');
                anyhow!("{origin}, line {}: {message}", 1 + breaks.count())
            }
            None => anyhow!("{origin}: {message}"),
        }
    })
}

/// A sweep file may state its `version`, which must be 1.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(try_from = "u32")]
pub struct Version;

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        if version == 1 {
            Ok(Self)
        } else {
            Err(format!("this gr00t-bench reads version 1, not {version}"))
        }
    }
}

/// A size is a dimension or a count within the limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Size(pub usize);

impl TryFrom<i64> for Size {
    type Error = String;

    fn try_from(size: i64) -> Result<Self, String> {
        let in_range = usize::try_from(size).ok().filter(|size| (1..=MAX_DIMENSION).contains(size));
        in_range
            .map(Self)
            .ok_or_else(|| format!("{size} is out of range; a size is from 1 to {MAX_DIMENSION}"))
    }
}

impl std::str::FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let not_a_size = |_| format!("{text:?} is not a whole number from 1 to {MAX_DIMENSION}");
        text.trim().parse::<i64>().map_err(not_a_size)?.try_into()
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Parses sizes as typed in a flag: `128x2048x4096` or `128,2048,4096`.
pub fn sizes(text: &str) -> Result<Vec<usize>, String> {
    let words = text.trim().trim_end_matches(',').split(['x', 'X', '×', ',']);
    words.map(|word| word.parse().map(|Size(size)| size)).collect()
}

/// Parses exactly `COUNT` of them.
pub fn parse_sizes<const COUNT: usize>(text: &str) -> Result<[usize; COUNT], String> {
    sizes(text)?
        .try_into()
        .map_err(|sizes: Vec<_>| format!("expected {COUNT} sizes, but got {}", sizes.len()))
}

/// A grid of cores or DRAM banks is `[11, 10]` in a file, and `11x10` in a flag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Grid")]
pub struct GridSize(pub Grid);

impl TryFrom<Grid> for GridSize {
    type Error = String;

    fn try_from(grid: Grid) -> Result<Self, String> {
        let fits = grid.iter().all(|side| (1..=MAX_GRID_SIDE).contains(side));
        fits.then_some(Self(grid))
            .ok_or_else(|| format!("each side of a grid must be from 1 to {MAX_GRID_SIDE}"))
    }
}

impl std::str::FromStr for GridSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_sizes(text)?.try_into()
    }
}

/// A sweep file's `[run]` table gives the card that it expects, and its seed.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunTable {
    pub grid: Option<GridSize>,
    pub dram_grid: Option<GridSize>,
    pub seed: Option<u64>,
}

/// A limit is finite and not negative.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Limit(pub f64);

impl TryFrom<f64> for Limit {
    type Error = String;

    fn try_from(limit: f64) -> Result<Self, String> {
        let valid = limit.is_finite() && limit >= 0.0;
        valid
            .then_some(Self(limit))
            .ok_or_else(|| format!("{limit} is not a finite number from 0 up"))
    }
}

impl std::str::FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse::<f64>().map_err(|_| format!("{text:?} is not a number"))?.try_into()
    }
}

/// An axis in a file is a list that is not empty, or one bare value.
#[derive(Debug, Clone, PartialEq)]
pub struct Axis<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Axis<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
        use serde::de::{Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};

        struct AxisValues<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for AxisValues<T> {
            type Value = Vec<T>;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a list or a single value")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                let values = Vec::deserialize(SeqAccessDeserializer::new(items))?;
                if values.is_empty() { Err(Error::custom("the list is empty")) } else { Ok(values) }
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
            }

            fn visit_str<E: Error>(self, value: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(value.into_deserializer())?])
            }

            fn visit_bool<E: Error>(self, value: bool) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(value.into_deserializer())?])
            }

            fn visit_i64<E: Error>(self, value: i64) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(value.into_deserializer())?])
            }
        }

        deserializer.deserialize_any(AxisValues(std::marker::PhantomData)).map(Self)
    }
}

/// Returns the items with the `wanted` names, and refuses a name that none of them has.
pub fn named<T: Clone>(
    what: &str,
    items: &[T],
    wanted: &[String],
    name: fn(&T) -> &String,
) -> Result<Vec<T>> {
    let is_known = |given: &&String| items.iter().any(|item| names::same(name(item), given));
    if let Some(unknown) = wanted.iter().find(|given| !is_known(given)) {
        bail!(names::unknown(what, unknown, distinct(items.iter().map(name))));
    }
    let is_wanted = |item: &&T| wanted.iter().any(|given| names::same(name(item), given));
    Ok(items.iter().filter(is_wanted).cloned().collect())
}

/// Keeps the first of each set of equal items, in order.
pub fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
