//! The flags with which `model`, `dit-block` and their planners choose variants.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::run_options::as_text;
use crate::names::List;
use crate::precision::{Variant, VariantFile};
use crate::sweep::gate::GateKind;

#[derive(clap::Args, Serialize)]
pub(super) struct VariantOptions {
    /// Variants to run, separated by commas
    #[arg(long, value_name = "NAMES", default_value = "all")]
    variants: List<String>,

    /// A TOML file of variants [default: the built-in ones]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "as_text")]
    sweep: Option<PathBuf>,

    /// Give every matmul the program config that the timing model finds fastest, not ttnn's own
    #[arg(long)]
    tuned: bool,
}

impl VariantOptions {
    /// Returns the sweep file, and the variants that are chosen from it.
    pub fn load<K: GateKind + Default>(
        &self,
        built_in: &str,
    ) -> Result<(VariantFile<K>, Vec<Variant>)> {
        let file = VariantFile::load(self.sweep.as_deref(), built_in)?;
        let mut variants = file.select(&self.variants.0)?;
        variants.iter_mut().for_each(|variant| variant.tuned |= self.tuned);
        Ok((file, variants))
    }
}
