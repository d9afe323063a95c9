//! The description of a card.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub clock_mhz: f64,
    pub dram_bytes: u64,
}

impl Default for Card {
    fn default() -> Self {
        Self { clock_mhz: 1350.0, dram_bytes: 32 << 30 }
    }
}

impl Card {
    /// The card file at `path`, or the built-in p150a.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        toml::from_str(&text::read(path, text::MAX_SETTINGS_BYTES)?)
            .with_context(|| format!("{} is not a valid card file", path.display()))
    }
}
