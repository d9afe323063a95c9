//! Which sweep a report belongs to, and how far its run got.

use serde::{Deserialize, Serialize};

const MAX_SHARDS: usize = 4096;

/// A shard is part `index` (from 1) of `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SweepShard {
    pub index: usize,
    pub count: usize,
}

impl std::str::FromStr for SweepShard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse().ok();
        let parts =
            text.split_once('/').and_then(|(index, count)| number(index).zip(number(count)));
        match parts {
            Some((index, count @ ..=MAX_SHARDS)) if (1..=count).contains(&index) => {
                Ok(Self { index, count })
            }
            _ => Err(format!(
                "expected I/N with I from 1 to N and N at most {MAX_SHARDS}, such as 2/4"
            )),
        }
    }
}

impl std::fmt::Display for SweepShard {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Run {
    /// A hash of the whole sweep's cases, inputs and gate, which its shards and resumptions share.
    pub sweep: String,
    /// The seed of the made-up values and the sampled tiles.
    pub seed: u64,
    /// A hash of the card description behind `predicted_us`.
    pub card: String,
    /// The part of the sweep that `--shard` chose.
    pub shard: Option<SweepShard>,
    /// The number of cases in the whole sweep.
    pub sweep_cases: usize,
    /// The number of cases that this report holds once it is complete.
    pub cases: usize,
    /// Whether the run reached its end.
    pub complete: bool,
    /// When the run started, in UTC, as RFC 3339 writes it.
    pub started: String,
    /// The words of the command line after the program's name.
    pub command: Vec<String>,
}

impl Run {
    pub fn hash(value: serde_json::Value) -> String {
        format!("{:016x}", crate::names::stable_hash(&value.to_string()))
    }
}
