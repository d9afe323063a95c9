//! Where a matmul stands in a transformer: its stage, and its projection within the stage.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::named_enum;

/// The most blocks that a model may have. GR00T has 16 or 32.
pub const MAX_BLOCKS: usize = 1024;

/// What runs as one graph: a transformer block, or the output head after the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Block(usize),
    Head,
}

impl Stage {
    pub fn block(self) -> Option<usize> {
        if let Self::Block(block) = self { Some(block) } else { None }
    }

    /// The stage's projections as the checkpoint holds them, in the order in which they run.
    pub fn layers(self) -> &'static [Projection] {
        use Projection::{Ff1, Ff2, Head, K, Out, Q, V};
        if self == Self::Head { &[Head] } else { &[Q, K, V, Out, Ff1, Ff2] }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Block(block) => write!(formatter, "block{block}"),
            Self::Head => formatter.write_str("head"),
        }
    }
}

named_enum! {
    /// A matmul on the device.
    pub enum Projection as "projection" {
        Q = "q" | "to_q",
        K = "k" | "to_k",
        V = "v" | "to_v",
        /// The three above, which a self-attention block runs as one matmul.
        Qkv = "qkv",
        Out = "out" | "to_out",
        Ff1 = "ff1" | "ff.net.0.proj",
        Ff2 = "ff2" | "ff.net.2",
        Head = "head" | "proj_out_2",
    }
}

impl Projection {
    /// The checkpoint's linear layers that this matmul computes, side by side.
    pub fn parts(self) -> Vec<Self> {
        if self == Self::Qkv { vec![Self::Q, Self::K, Self::V] } else { vec![self] }
    }

    /// Whether its outputs are attention heads, each of which the device pads to whole tiles.
    pub fn makes_heads(self) -> bool {
        matches!(self, Self::Q | Self::K | Self::V | Self::Qkv)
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

impl serde::Serialize for Blocks {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A file may also give one number, or a list of them.
impl<'de> serde::Deserialize<'de> for Blocks {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let item = |value: &toml::Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(items) => items.iter().map(item).collect::<Vec<_>>().join(","),
            value => item(&value),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_lists_are_sorted_and_merged() {
        let blocks: Blocks = " 8, 0 - 2,3,1, ".parse().unwrap();
        assert_eq!(blocks.to_string(), "0-3,8");
    }

    #[test]
    fn a_backward_or_endless_range_is_refused() {
        for text in ["3-1", "-1", "0-", "x", "0-99999999999", ","] {
            assert!(text.parse::<Blocks>().is_err(), "{text}");
        }
    }
}
