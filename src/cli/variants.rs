//! What `model`, `dit-block` and their planners share: the flags that choose variants, and their notes.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::backend::device::lossy_path;
use crate::names::List;
use crate::notes;
use crate::precision::{TuningScope, Variant, VariantFile};
use crate::record::Report;
use crate::sweep::gate::GateKind;

#[derive(clap::Args, Serialize)]
pub(super) struct VariantOptions {
    /// Variants to run, separated by commas
    #[arg(long, value_name = "NAMES", default_value = "all")]
    variants: List<String>,

    /// A TOML file of variants [default: the built-in ones]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "lossy_path")]
    sweep: Option<PathBuf>,

    /// Let the timing model choose each layer's configs, shards and fusions. `--tuned=matmuls` chooses
    /// only the matmuls' configs, and `--tuned=unmeasured` also forms that no card was timed on
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, hide_default_value = true)]
    #[arg(default_value = "false", default_missing_value = "layers")]
    #[serde(serialize_with = "TuningScope::write")]
    tuned: TuningScope,
}

impl VariantOptions {
    /// Returns the sweep file, and the variants that are chosen from it.
    pub fn load<K: GateKind + Default>(
        &self,
        built_in: &str,
    ) -> Result<(VariantFile<K>, Vec<Variant>)> {
        let file = VariantFile::load(self.sweep.as_deref(), built_in)?;
        let mut variants = file.select(&self.variants.0)?;
        if !self.tuned.is_off() {
            variants.iter_mut().for_each(|variant| variant.tuned = self.tuned);
        }
        Ok((file, variants))
    }

    /// Says that a choice of variants has no effect, and `why`.
    pub fn warn_if_stated(&self, why: &str) {
        if self.variants.0 != ["all"] {
            notes::no_effect("--variants", why);
        }
        if !self.tuned.is_off() {
            notes::no_effect("--tuned", why);
        }
    }
}

/// Gives the notes that are `urgent` on stderr, before the long part of a run. Returns the function
/// that takes them out of the report that is shown.
pub(super) fn announce(
    notes: &[String],
    urgent: fn(&str) -> bool,
) -> impl Fn(Report) -> Report + use<> {
    for note in notes.iter().filter(|note| urgent(note)) {
        match note.strip_prefix("warning: ") {
            Some(warning) => log::warn!("{warning}"),
            None => log::info!("note: {note}"),
        }
    }
    move |mut report| {
        report.notes.retain(|note| !urgent(note));
        report
    }
}
