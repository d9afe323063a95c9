//! A model's sweep file: a list of variants, and how much of the model they run on.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::pattern::Blocks;
use super::variant::Variant;
use crate::names;
use crate::sweep::file::{self, RunTable, Version, named};
use crate::sweep::gate::{GateKind, StandardGate, StatedGate};

/// The most variants in a sweep, and the most overrides in a variant.
const MAX_ENTRIES: usize = 10_000;
/// This leaves room for an extension within a file name's 255 bytes.
const MAX_NAME_BYTES: usize = 200;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound = "K: GateKind + Default")]
pub struct VariantFile<K = StandardGate> {
    #[serde(default, skip_serializing, rename = "version")]
    pub _version: Version,
    pub blocks: Option<Blocks>,
    #[serde(default)]
    pub chain: bool,
    pub timesteps: Option<Vec<u32>>,
    #[serde(default)]
    pub run: RunTable,
    #[serde(default)]
    pub gate: StatedGate<K>,
    #[serde(rename = "variant", alias = "variants")]
    pub variants: Vec<Variant>,
}

impl<K: GateKind + Default> VariantFile<K> {
    /// Reads the user's file, or else the `built_in` text.
    pub fn load(path: Option<&Path>, built_in: &str) -> Result<Self> {
        let sweep: Self = file::load(path, built_in)?;
        sweep.check().with_context(|| {
            format!("cannot use {}", path.unwrap_or(Path::new("the sweep")).display())
        })?;
        Ok(sweep)
    }

    /// Returns the variants named, in the file's order. `all` names every one.
    pub fn select(&self, wanted: &[String]) -> Result<Vec<Variant>> {
        if wanted.iter().any(|name| names::same(name, "all")) {
            return Ok(self.variants.clone());
        }
        named("variant", &self.variants, wanted, |variant| &variant.name)
    }

    fn check(&self) -> Result<()> {
        let count = self.variants.len();
        ensure!(
            (1..=MAX_ENTRIES).contains(&count),
            "the sweep has {count} variants; it must have from 1 to {MAX_ENTRIES}"
        );
        let mut seen = HashSet::new();
        for variant in &self.variants {
            let name = &variant.name;
            ensure!(
                !name.trim().is_empty() && variant.file_stem().len() <= MAX_NAME_BYTES,
                "the variant name {name:?} must be from 1 to {MAX_NAME_BYTES} bytes long"
            );
            ensure!(seen.insert(name.trim().to_lowercase()), "two variants are named {name:?}");
            ensure!(
                variant.overrides.len() <= MAX_ENTRIES,
                "variant {name:?} has more than the limit of {MAX_ENTRIES} overrides"
            );
        }
        Ok(())
    }
}
