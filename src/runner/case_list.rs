//! Which cases one run holds.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use super::shard;
use crate::names::stable_hash;
use crate::record::{Row, SweepShard};
use crate::sweep::check_case_count;
use crate::workload::Overview;

pub struct CaseList<K> {
    pub rows: Vec<Row<K>>,
    pub(super) overview: Overview,
    pub(super) sweep_cases: usize,
    /// This hashes the ids of the whole sweep.
    pub(super) ids_hash: u64,
}

impl<K> CaseList<K> {
    /// Numbers a sweep's `rows` and keeps those of `shard`. If `only` names any ids, the sweep
    /// consists of those alone. The cases that `skip` names are left out of it.
    pub fn new(
        overview: Overview,
        mut rows: Vec<Row<K>>,
        shard: Option<SweepShard>,
        only: &[String],
        skip: &[String],
    ) -> Result<Self> {
        check_case_count(&[rows.len()])?;
        let mut ids = HashSet::new();
        if let Some(repeated) = rows.iter().find(|row| !ids.insert(&row.id)) {
            bail!("the sweep has two cases with the id {}; give them different names", repeated.id);
        }
        if let Some(unknown) = only.iter().chain(skip).find(|id| !ids.contains(id)) {
            bail!("the sweep has no case {unknown:?}; --list prints its ids");
        }
        rows.iter_mut().enumerate().for_each(|(index, row)| row.index = index);
        rows.retain(|row| only.is_empty() || only.contains(&row.id));
        let kept = || rows.iter().filter(|row| !skip.contains(&row.id));
        let ids_hash = kept().fold(0, |hash, row| stable_hash(&format!("{hash} {}", row.id)));
        let sweep_cases = kept().count();
        ensure!(sweep_cases > 0 || skip.is_empty(), "--skip leaves no case to run");
        if let Some(shard) = shard {
            rows = shard::select(rows, overview.kind, shard);
        }
        // Skipping comes last, so that it moves no shape to another card.
        rows.retain(|row| !skip.contains(&row.id));
        Ok(Self { rows, overview, sweep_cases, ids_hash })
    }
}
