//! Which copy of a model to run, where a checkpoint holds several, as a trainer's does.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

/// Returns what comes before the model's own names: nothing, or a path that ends with a dot. It is
/// the first of `usual` that is `found`, or else the only one.
pub fn choose_prefix<'a>(
    found: impl Iterator<Item = &'a str>,
    usual: &[&'a str],
) -> Result<Option<&'a str>> {
    let found: BTreeSet<_> = found.filter(|path| path.is_empty() || path.ends_with('.')).collect();
    match usual.iter().find(|&prefix| found.contains(prefix)) {
        Some(prefix) => Ok(Some(prefix)),
        None if found.len() < 2 => Ok(found.first().copied()),
        None => bail!(
            "it holds a copy of the model under each of {found:?}; save the one to run on its own, \
             or under {:?}",
            usual[0]
        ),
    }
}
