//! The matmuls of a model report's winning variant, by layer and projection.

use anyhow::{Result, bail, ensure};

use super::Entry;
use crate::record::{AnyKeys, NamedMatmul, Row};

pub(super) fn entries(winner: &Row) -> Result<Vec<Entry>> {
    let AnyKeys::Model(keys) = &*winner.keys else {
        bail!("its case {} does not say what it ran", winner.id)
    };
    ensure!(!keys.matmuls.is_empty(), "its case {} does not list its matmuls", winner.id);
    let entry = |NamedMatmul { names, case }: NamedMatmul| {
        case.check_limits()?;
        ensure!(!names.is_empty(), "a matmul of its case {} has no name", winner.id);
        Ok(Entry { names, case, us: None, rel_l2: winner.accuracy.rel_l2 })
    };
    keys.matmuls.iter().cloned().map(entry).collect()
}
