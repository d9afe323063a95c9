//! The sizes of an attention.

use anyhow::{Result, bail, ensure};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SdpaShape {
    /// Over the whole batch.
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub head_dim: usize,
    pub masked: bool,
}

impl SdpaShape {
    pub fn of(q: &[usize], k: &[usize], v: &[usize], mask: Option<&[usize]>) -> Result<Self> {
        let (&[batch, heads, queries, head_dim], &[k_batch, k_heads, keys, k_dim]) = (q, k) else {
            bail!("attention takes [batch, heads, seq, head_dim], but q is {q:?} and k is {k:?}");
        };
        ensure!(
            !q.contains(&0)
                && !k.contains(&0)
                && (k_batch, k_dim) == (batch, head_dim)
                && heads.is_multiple_of(k_heads)
                && v == k,
            "q of {q:?} cannot attend to k of {k:?} and v of {v:?}"
        );
        if let Some(mask) = mask {
            ensure!(
                matches!(*mask, [b, h, rows, cols] if [1, batch].contains(&b)
                    && [1, heads].contains(&h) && [rows, cols] == [queries, keys]),
                "a mask of {mask:?} does not fit scores of {:?}",
                [batch, heads, queries, keys]
            );
        }
        Ok(Self { heads: batch * heads, queries, keys, head_dim, masked: mask.is_some() })
    }
}
