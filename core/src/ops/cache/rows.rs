//! The rows of a K/V cache that one call writes.

use crate::hardware::DType;
use crate::ops::{Exact, Matrix};
use crate::tensix::ops::update_row;
use crate::tensor::Tensor;

pub struct CacheUpdate {
    /// Each row of the cache in `to` gets the row of `x` at the same place in `from`.
    pub to: Vec<usize>,
    pub from: Vec<usize>,
    /// These get rows of `x`'s padding, which are taken to be zeros.
    pub padding: Vec<usize>,
    /// The formats of `x` and of the cache.
    pub(super) formats: [DType; 2],
    /// Whether the rows pass through registers of 32 bits, or of 16. Whole tiles are only copied.
    pub(super) fp32_acc: Option<bool>,
}

impl CacheUpdate {
    pub fn apply(&self, cache: &mut Tensor, x: &Tensor) {
        let width = x.cols();
        for (&to, &from) in self.to.iter().zip(&self.from) {
            match self.fp32_acc {
                Some(fp32_acc) => update_row(cache, to, x.row(from), self.formats, fp32_acc),
                None => cache.data_mut()[to * width..][..width].copy_from_slice(x.row(from)),
            }
        }
        self.padding.iter().for_each(|to| cache.data_mut()[to * width..][..width].fill(0.0));
    }

    pub fn apply_exactly(&self, cache: &mut Matrix, x: &Exact) {
        for (&to, row) in self.to.iter().zip(x.picked(&self.from).rows()) {
            cache.row_mut(to).assign(&row);
        }
        self.padding.iter().for_each(|&to| cache.row_mut(to).fill(0.0));
    }
}
