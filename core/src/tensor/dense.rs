//! A row-major f32 tensor, which holds every device format exactly.

use std::mem::MaybeUninit;

use anyhow::{Result, ensure};
use crc32fast::Hasher;
use rayon::prelude::*;

/// A thread that only reads a tensor takes this many values at a time.
const RUN: usize = 1 << 15;

#[derive(Debug, Clone)]
pub struct Tensor {
    shape: Vec<usize>,
    data: Vec<f32>,
    /// For each row, the value that an operation left in the tile beyond its end. Empty means zeros.
    padding: Vec<f32>,
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.data == other.data
    }
}

/// The nearest bf16 value, ties to even, and one NaN for all: as torch and ttnn round.
#[inline]
pub fn round_to_bf16(value: f32) -> f32 {
    // Written out without branches so that loops over whole tensors vectorise.
    let bits = value.to_bits();
    let rounded =
        if value.is_nan() { 0x7fc0_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    f32::from_bits(rounded & 0xffff_0000)
}

impl Tensor {
    pub fn new(shape: impl Into<Vec<usize>>, data: Vec<f32>) -> Result<Self> {
        let shape = shape.into();
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        ensure!(count == Some(data.len()), "shape {shape:?} does not hold {} values", data.len());
        Ok(Self { shape, data, padding: Vec::new() })
    }

    pub fn zeros(shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        Self { data: vec![0.0; shape.iter().product()], shape, padding: Vec::new() }
    }

    /// Fills each row, in parallel, given its index among all rows of all matrices.
    pub fn from_rows(
        shape: impl Into<Vec<usize>>,
        fill: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Self {
        let shape = shape.into();
        let cols = shape.last().copied().unwrap_or(1);
        Self::from_chunks(shape, cols, fill)
    }

    /// Fills each run of `length` values, in parallel, given its index. A run starts as zeros.
    pub fn from_chunks(
        shape: impl Into<Vec<usize>>,
        length: usize,
        fill: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Self {
        Self::filled(shape.into(), length, &fill)
    }

    #[allow(unsafe_code)]
    fn filled(shape: Vec<usize>, length: usize, fill: &(dyn Fn(usize, &mut [f32]) + Sync)) -> Self {
        let count = shape.iter().product();
        let mut data = Vec::with_capacity(count);
        // Zeroing all of it first would take a pass through memory, on one thread.
        let chunks = data.spare_capacity_mut()[..count].par_chunks_mut(length.max(1));
        chunks.enumerate().for_each(|(index, chunk)| {
            chunk.fill(MaybeUninit::new(0.0));
            // SAFETY: every value of the chunk has just been written.
            fill(index, unsafe { &mut *(std::ptr::from_mut(chunk) as *mut [f32]) });
        });
        // SAFETY: the chunks cover the first `count` values.
        unsafe { data.set_len(count) };
        Self { shape, data, padding: Vec::new() }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn data(&self) -> &[f32] {
        &self.data
    }

    pub fn data_mut(&mut self) -> &mut [f32] {
        &mut self.data
    }

    pub fn is_finite(&self) -> bool {
        // A fold without an early exit vectorises, and nearly every tensor passes.
        let is_finite = |run: &[f32]| run.iter().fold(true, |all, value| all & value.is_finite());
        self.data.par_chunks(RUN).all(is_finite)
    }

    /// Whether rounding to bf16 would change no bit.
    pub fn is_bf16(&self) -> bool {
        let changed = |bits, value: &f32| bits | round_to_bf16(*value).to_bits() ^ value.to_bits();
        self.data.par_chunks(RUN).all(|run| run.iter().fold(0, changed) == 0)
    }

    pub fn rounded_to_bf16(&self) -> Self {
        self.map(round_to_bf16)
    }

    pub fn checksum(&self) -> u32 {
        let of_run = |run| {
            let mut hasher = Hasher::new();
            hasher.update(bytemuck::cast_slice(run));
            hasher
        };
        let joined = |mut first: Hasher, second| {
            first.combine(&second);
            first
        };
        self.data.par_chunks(16 * RUN).map(of_run).reduce(Hasher::new, joined).finalize()
    }

    pub fn into_data(self) -> Vec<f32> {
        self.data
    }

    /// The size of the last dimension.
    pub fn cols(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The size of the second-to-last dimension.
    pub fn rows(&self) -> usize {
        self.shape.iter().rev().nth(1).copied().unwrap_or(1)
    }

    /// How many matrices the leading dimensions hold.
    pub fn batch(&self) -> usize {
        self.shape.iter().rev().skip(2).product()
    }

    /// A row, counted through all matrices.
    pub fn row(&self, index: usize) -> &[f32] {
        &self.data[index * self.cols()..][..self.cols()]
    }

    /// What lies beyond the end of a row. In a block format it shares the last columns' exponent.
    pub fn padding(&self, row: usize) -> f32 {
        self.padding.get(row).copied().unwrap_or(0.0)
    }

    pub fn with_padding(self, padding: Vec<f32>) -> Self {
        Self { padding, ..self }
    }

    /// Copies a row to the start of `registers`, and fills the rest with its padding.
    pub fn load_row(&self, index: usize, registers: &mut [f32]) {
        let (values, beyond) = registers.split_at_mut(self.cols());
        values.copy_from_slice(self.row(index));
        beyond.fill(self.padding(index));
    }

    /// One matrix of the batch.
    pub fn matrix(&self, index: usize) -> &[f32] {
        let size = self.rows() * self.cols();
        &self.data[index * size..][..size]
    }

    pub fn reshape(self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let cols = self.cols();
        let reshaped = Self::new(shape, self.data)?;
        Ok(if reshaped.cols() == cols { reshaped.with_padding(self.padding) } else { reshaped })
    }

    pub fn map(&self, function: impl Fn(f32) -> f32 + Sync) -> Self {
        const CHUNK: usize = 1 << 12;
        Self::from_chunks(self.shape.clone(), CHUNK, |index, targets| {
            let values = &self.data[index * CHUNK..];
            targets.iter_mut().zip(values).for_each(|(target, &value)| *target = function(value));
        })
    }

    /// The shape with its last two dimensions replaced.
    pub fn shape_with(&self, rows: usize, cols: usize) -> Vec<usize> {
        [&self.shape[..self.shape.len().saturating_sub(2)], &[rows, cols]].concat()
    }

    /// Each matrix transposed.
    pub fn transposed(&self) -> Self {
        // Sixteen output rows at a time use the whole of each cache line read.
        const BAND: usize = 16;
        let (rows, cols) = (self.rows(), self.cols());
        let mut result = Self::zeros(self.shape_with(cols, rows));
        for (index, matrix) in result.data.chunks_mut((rows * cols).max(1)).enumerate() {
            let source = self.matrix(index);
            matrix.par_chunks_mut(BAND * rows).enumerate().for_each(|(band, target)| {
                let width = target.len() / rows;
                for row in 0..rows {
                    for (offset, &value) in
                        source[row * cols + band * BAND..][..width].iter().enumerate()
                    {
                        target[offset * rows + row] = value;
                    }
                }
            });
        }
        result
    }

    /// Reorders the dimensions: dimension `i` of the result is `order[i]` of `self`.
    pub fn permuted(&self, order: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        ensure!(
            rank > 0 && order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of the dimensions of {:?}",
            self.shape
        );
        let shape: Vec<usize> = order.iter().map(|&axis| self.shape[axis]).collect();
        let strides: Vec<usize> =
            order.iter().map(|&axis| self.shape[axis + 1..].iter().product()).collect();
        Ok(Self::from_strided(&self.data, &shape, &strides))
    }

    /// Copies a strided view of `source` into row-major order.
    pub(super) fn from_strided(source: &[f32], shape: &[usize], strides: &[usize]) -> Self {
        let step = strides.last().copied().unwrap_or(0);
        Self::from_rows(shape, |mut index, row| {
            let mut start = 0;
            for (&size, &stride) in shape.iter().zip(strides).rev().skip(1) {
                start += index % size * stride;
                index /= size;
            }
            for (col, value) in row.iter_mut().enumerate() {
                *value = source[start + col * step];
            }
        })
    }

    /// The part from `start` to `end` along `axis`.
    pub fn sliced(&self, axis: usize, start: usize, end: usize) -> Result<Self> {
        ensure!(
            start < end
                && self.shape.get(axis).is_some_and(|&size| end <= size)
                && !self.data.is_empty(),
            "{start}..{end} is outside dimension {axis} of {:?}",
            self.shape
        );
        let inner: usize = self.shape[axis + 1..].iter().product();
        let slabs = self.data.chunks(self.shape[axis] * inner);
        let data = slabs.flat_map(|slab| &slab[start * inner..end * inner]).copied().collect();
        let mut shape = self.shape.clone();
        shape[axis] = end - start;
        Self::new(shape, data)
    }

    /// Joins tensors that differ only along `axis`.
    pub fn concat(parts: &[&Self], axis: usize) -> Result<Self> {
        let others = |part: &Self| {
            part.shape
                .split_at_checked(axis)
                .and_then(|(outer, rest)| Some((outer.to_vec(), rest.get(1..)?.to_vec())))
        };
        let first = parts.first().and_then(|part| others(part));
        let Some((outer, inner)) =
            first.filter(|first| parts.iter().all(|part| others(part).as_ref() == Some(first)))
        else {
            anyhow::bail!("the tensors cannot be joined along dimension {axis}");
        };
        let mut data = Vec::with_capacity(parts.iter().map(|part| part.data.len()).sum());
        for slab in 0..outer.iter().product() {
            for part in parts {
                let size: usize = part.shape[axis..].iter().product();
                data.extend_from_slice(&part.data[slab * size..][..size]);
            }
        }
        Self::new(
            [outer, vec![parts.iter().map(|part| part.shape[axis]).sum()], inner].concat(),
            data,
        )
    }
}
