//! A K/V cache: where a user's positions lie in it, and how ttnn's update writes one of them.

use anyhow::{Context, Result, ensure};

use super::datapath::Datapath;
use crate::hardware::{DType, Fidelity, TILE};
use crate::tensix::formats::pack;
use crate::tensor::Tensor;

/// A cache is `[users, heads, seq, head_dim]`. With a page table it is `[blocks, heads, block, head_dim]`,
/// and each user's row of the table lists that user's blocks.
#[derive(Clone, Copy)]
pub struct CacheLayout<'a> {
    shape: [usize; 3],
    pages: Option<&'a Tensor>,
}

impl<'a> CacheLayout<'a> {
    /// `shape` must have four dimensions.
    pub fn new(shape: &[usize], pages: Option<&'a Tensor>) -> Self {
        Self { shape: [shape[0], shape[1], shape[2]], pages }
    }

    /// How many positions each user has.
    pub fn capacity(&self) -> usize {
        self.shape[2] * self.pages.map_or(1, Tensor::cols)
    }

    /// The row that holds a position, counted through all of the cache's matrices. Users share a
    /// cache that has only one.
    pub fn row(&self, user: usize, head: usize, position: usize) -> Result<usize> {
        let ([blocks, heads, length], capacity) = (self.shape, self.capacity());
        ensure!(position < capacity, "position {position} is outside a cache of {capacity}");
        let block = match self.pages {
            None => user % blocks,
            Some(pages) => {
                let entry = pages.row(user)[position / length];
                Some(entry as usize).filter(|&block| entry >= 0.0 && block < blocks).with_context(
                    || format!("the page table names block {entry}, but the cache has {blocks}"),
                )?
            }
        };
        Ok((block * heads + head) * length + position % length)
    }
}

/// Replaces one row of a cache. The kernel unpacks the row's tiles and packs them all again.
pub fn update_row(
    cache: &mut Tensor,
    row: usize,
    values: &[f32],
    [from, to]: [DType; 2],
    fp32_acc: bool,
) {
    let (length, width) = (cache.rows(), cache.cols());
    let path = Datapath { fidelity: Fidelity::HiFi4, fp32_acc };
    let target = &mut cache.data_mut()[row * width..][..width];
    target.copy_from_slice(values);
    match (from, to) {
        (DType::Fp32, DType::Fp32) => {}
        (_, DType::Fp32) => pack(target, DType::Bf16),
        _ => target.iter_mut().for_each(|value| *value = path.read(*value)),
    }
    let first = row - row % length % TILE;
    let rows = TILE.min(length - first % length);
    pack(&mut cache.data_mut()[first * width..][..rows * width], to);
}
