//! The ways in which an override names sites.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::graph::Site;
use crate::named_enum;

/// The most blocks that a model may have. GR00T has 16 or 32.
pub const MAX_BLOCKS: usize = 1024;
/// The site `qkv` computes these three side by side.
pub const QKV_PARTS: [&str; 3] = ["q", "k", "v"];

/// Names that must follow one another somewhere in a site's path. `*` stands for any one name, and
/// `block0-3,8` for any of those blocks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct SitePattern(Vec<Segment>);

#[derive(Debug, Clone, PartialEq)]
enum Segment {
    Name(String),
    Blocks(Blocks),
}

impl SitePattern {
    pub fn matches(&self, site: &Site) -> bool {
        let fits = |(segment, &name): (&Segment, &&str)| match segment {
            Segment::Blocks(blocks) => {
                block_number(name).is_some_and(|own| blocks.0.contains(&own))
            }
            Segment::Name(own) => {
                own == name || own == "*" || own == "qkv" && QKV_PARTS.contains(&name)
            }
        };
        let names: Vec<&str> = site.names().collect();
        names.windows(self.0.len()).any(|run| self.0.iter().zip(run).all(fits))
    }
}

fn block_number(name: &str) -> Option<usize> {
    name.strip_prefix("block")?.parse().ok()
}

/// The number of the block in which a site lies.
pub fn block_of(site: &Site) -> Option<usize> {
    site.names().find_map(block_number)
}

impl From<String> for SitePattern {
    fn from(text: String) -> Self {
        let segment = |name: &str| match name.strip_prefix("block").map(str::parse) {
            Some(Ok(blocks)) => Segment::Blocks(blocks),
            _ => Segment::Name(name.into()),
        };
        Self(text.to_lowercase().split('.').map(str::trim).map(segment).collect())
    }
}

impl From<SitePattern> for String {
    fn from(pattern: SitePattern) -> Self {
        let text = |segment| match segment {
            Segment::Name(name) => name,
            Segment::Blocks(blocks) => format!("block{blocks}"),
        };
        pattern.0.into_iter().map(text).collect::<Vec<_>>().join(".")
    }
}

named_enum! {
    /// An item of an override's `projections`.
    pub enum ProjectionName as "projection" {
        Q = "q" | "to_q",
        K = "k" | "to_k",
        V = "v" | "to_v",
        Qkv = "qkv",
        Out = "out" | "to_out",
        Ff1 = "ff1" | "ff.net.0.proj",
        Ff2 = "ff2" | "ff.net.2",
        Head = "head" | "proj_out_2",
    }
}

impl ProjectionName {
    pub fn pattern(self) -> SitePattern {
        // The stage of that name may hold other matmuls too.
        String::from(if self == Self::Head { "head.head" } else { self.name() }).into()
    }
}

/// Block numbers, written as `0-3,8`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blocks(pub BTreeSet<usize>);

impl FromStr for Blocks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut blocks = BTreeSet::new();
        for range in text.split(',').map(str::trim).filter(|range| !range.is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
                (Ok(first), Ok(last)) if first <= last && last < MAX_BLOCKS => {
                    blocks.extend(first..=last)
                }
                _ => {
                    return Err(format!(
                        "{range:?} is not a block from 0 to {}, or a rising range such as 0-31",
                        MAX_BLOCKS - 1
                    ));
                }
            }
        }
        if blocks.is_empty() { Err("the list of blocks is empty".into()) } else { Ok(Self(blocks)) }
    }
}

impl fmt::Display for Blocks {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let blocks: Vec<usize> = self.0.iter().copied().collect();
        let ranges: Vec<String> = blocks
            .chunk_by(|before, after| before + 1 == *after)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            })
            .collect();
        formatter.write_str(&ranges.join(","))
    }
}

impl Serialize for Blocks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A file may also give one number, or a list of them.
impl<'de> Deserialize<'de> for Blocks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let item = |value: &toml::Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(items) => items.iter().map(item).collect::<Vec<_>>().join(","),
            value => item(&value),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}
