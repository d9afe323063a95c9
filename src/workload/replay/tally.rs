//! Counting the verdicts of a replay, and keeping its results.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Agreement, Replayed, VectorFile};
use crate::backend::{BackendError, Executor};
use crate::tensor::Tensor;

#[derive(Default)]
pub struct Verdicts {
    identical: usize,
    different: usize,
    failed: usize,
    not_compared: usize,
    pub outputs: Vec<(String, Tensor)>,
}

impl Verdicts {
    pub fn passed(&self) -> bool {
        self.different + self.failed == 0
    }

    /// Replays a file and tells `show` each verdict. With a `prefix`, it keeps the results under it.
    pub fn add(
        &mut self,
        path: &Path,
        file: &VectorFile,
        prefix: Option<&str>,
        backend: &mut dyn Executor,
        show: impl Fn(&str) -> Result<()>,
    ) -> Result<()> {
        let prefix = prefix.filter(|_| backend.platform().computes());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        for replayed in file.replay_on(backend) {
            let Replayed { id, op, output, comparison } = replayed?;
            let (count, verdict) = match (&output, comparison) {
                (Err(error @ (BackendError::Unusable(_) | BackendError::Interrupted)), _) => {
                    bail!(error.clone())
                }
                (Err(error), _) => (&mut self.failed, format!("FAILED: {error}")),
                (_, Agreement::Identical) => (&mut self.identical, "identical".into()),
                (_, Agreement::Different(how)) => {
                    (&mut self.different, format!("DIFFERENT: {how}"))
                }
                (_, Agreement::NotCompared) => (&mut self.not_compared, "not compared".into()),
            };
            *count += 1;
            show(&format!("{name} {id} {op}: {verdict}"))?;
            if let (Some(prefix), Ok(tensor)) = (prefix, output) {
                self.outputs.push((format!("{prefix}{id}"), tensor));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Verdicts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { identical, different, failed, not_compared, .. } = self;
        write!(
            formatter,
            "{identical} identical, {different} different, {failed} failed, {not_compared} not compared"
        )
    }
}

/// Returns what must go before each file's ids to give every result a name of its own.
pub fn output_prefixes(paths: &[PathBuf], files: &[VectorFile]) -> Result<Vec<String>> {
    let stem = |path: &PathBuf| {
        format!("output.{}.", path.file_stem().unwrap_or_default().to_string_lossy())
    };
    let are_distinct = |prefixes: &Vec<String>| {
        let (mut names, mut pairs) = (HashSet::new(), files.iter().zip(prefixes));
        pairs.all(|(file, prefix)| file.ids().all(|id| names.insert(format!("{prefix}{id}"))))
    };
    let choices = [vec!["output.".into(); files.len()], paths.iter().map(stem).collect()];
    (choices.into_iter().find(are_distinct))
        .context("two files have the same name and the same case ids, so --out cannot hold both")
}
