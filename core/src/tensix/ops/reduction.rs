//! `ttnn.sum`, `mean` and `max`. ttnn makes each from a chain of passes that reduce one dimension, and
//! what it stores between them rounds too.

use anyhow::Result;

use super::datapath::Datapath;
use super::reduce::largest;
use super::vector_unit::{mad, mul, truncate_to_bf16};
use crate::hardware::{ComputeConfig, DType, TILE, tiles};
use crate::tensix::formats::{BLOCK, packed_rows, typecast};
use crate::tensix::matrix::scalar;
use crate::tensor::Tensor;

/// A column of this many tiles is shared among idle cores.
const SHARED_COLUMN_TILES: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    Sum,
    Mean,
    Max,
}

/// All that decides the bits, beside the input.
#[derive(Debug, Clone, Copy)]
pub struct ReductionKernel {
    pub statistic: Statistic,
    /// Multiplies the result.
    pub scalar: f32,
    pub compute: ComputeConfig,
    /// `fast_and_approximate_mode`, which keeps an fp32 tensor on the matrix unit.
    pub fast: bool,
    /// The cores among which a tall column may be shared. It is one for a sharded tensor.
    pub cores: usize,
}

/// A tensor between two passes.
struct Staged {
    values: Tensor,
    format: DType,
}

/// One launch of the kernel, on lines in `format`.
#[derive(Clone, Copy)]
struct ReducePass {
    is_max: bool,
    path: Datapath,
    on_vector_unit: bool,
    format: DType,
    scalar: f32,
}

impl ReductionKernel {
    /// Reduces `dims`, which must be ascending, and gives the result `shape`.
    pub fn compute(
        &self,
        x: &Tensor,
        format: DType,
        dims: &[usize],
        shape: &[usize],
    ) -> Result<Tensor> {
        let result = self.reduce(x, format, dims).reshape(shape)?;
        // Dropping the last dimension puts values from different blocks together.
        let is_block = format.is_block();
        Ok(if is_block { typecast(&result, DType::Bf16, format) } else { result })
    }

    /// The result keeps `dims`, with a size of one.
    fn reduce(&self, x: &Tensor, format: DType, dims: &[usize]) -> Tensor {
        if self.is_max() && self.scalar < 0.0 {
            return Self { scalar: -self.scalar, ..*self }.reduce(&x.map(|x| -x), format, dims);
        }
        let rank = x.shape().len();
        let mut x = Staged { values: self.with_neutral_padding(x, format), format };
        let count: usize = dims.iter().map(|&dim| x.values.shape()[dim]).product();
        let is_mean = self.statistic == Statistic::Mean;
        let scalar = if is_mean { self.scalar / count as f32 } else { self.scalar };
        // Only these keep their partial results in fp32.
        let is_chain = !self.is_max() && format == DType::Bf16 && (2..rank).contains(&dims.len());

        let mut left = dims;
        if (self.statistic, scalar) == (Statistic::Sum, 1.0)
            && matches!(format, DType::Bf16 | DType::Bfp8)
        {
            let leading;
            (leading, left) = dims.split_at(dims.partition_point(|&dim| dim + 2 < rank));
            for &dim in leading.iter().rev() {
                let is_last = left.is_empty() && dim == leading[0];
                x = self.add_tiles(
                    &x,
                    dim,
                    if is_chain && !is_last { DType::Fp32 } else { format },
                );
            }
        }
        if rank > 1 && left == [rank - 2, rank - 1] {
            return self.reduce_matrices(&x, scalar, format).values;
        }
        for (step, &dim) in left.iter().rev().enumerate() {
            let is_last = dim == left[0];
            let is_scaled = if self.is_max() { is_last } else { step == 0 };
            let out = if is_chain && !is_last { DType::Fp32 } else { format };
            let pass = self.pass(x.format, if is_scaled { scalar } else { 1.0 });
            x = if dim + 1 == rank {
                along(&x.values, dim, out, |line| pass.row(line))
            } else {
                self.reduce_columns(&x, dim, pass, out)
            };
        }
        x.values
    }

    fn is_max(&self) -> bool {
        self.statistic == Statistic::Max
    }

    fn pass(&self, format: DType, scalar: f32) -> ReducePass {
        let on_vector_unit = format == DType::Fp32 && self.compute.fp32_acc && !self.fast;
        ReducePass {
            is_max: self.is_max(),
            path: self.compute.into(),
            on_vector_unit,
            format,
            scalar,
        }
    }

    /// ttnn first fills the padding. In a block format the -infinity of `max` then takes the shared
    /// exponent, and wipes out the columns that share a block with it.
    fn with_neutral_padding(&self, x: &Tensor, format: DType) -> Tensor {
        let wipes = self.is_max() && format.is_block();
        if wipes && !x.cols().is_multiple_of(BLOCK) {
            let padding = vec![f32::NEG_INFINITY; x.batch() * x.rows()];
            return typecast(&x.clone().with_padding(padding), DType::Bf16, format);
        }
        x.clone()
    }

    /// A sum over a leading dimension adds whole tiles to a register.
    fn add_tiles(&self, x: &Staged, dim: usize, out: DType) -> Staged {
        let pass = self.pass(x.format, 1.0);
        along(&x.values, dim, out, |line| {
            let add = |sum, &value| scalar::add_to(sum, pass.unpack(value), pass.path.fp32_acc);
            line.iter().fold(0.0, add)
        })
    }

    /// The last two dimensions at once.
    fn reduce_matrices(&self, x: &Staged, scalar: f32, out: DType) -> Staged {
        let (values, rank) = (&x.values, x.values.shape().len());
        let pass = self.pass(x.format, 1.0);
        if values.batch() * tiles(values.rows()) * tiles(values.cols()) == 1 && !pass.on_vector_unit
        {
            let result = ReducePass { scalar, ..pass }.tile(values);
            let values = packed_rows(&values.shape_with(1, 1), out, |_, row| row[0] = result);
            return Staged { values, format: out };
        }
        let stays_wide = self.statistic == Statistic::Sum
            && (x.format == DType::Fp32 || x.format == DType::Bf16 && pass.path.fp32_acc);
        let format = if stays_wide { DType::Fp32 } else { out };
        let rows = along(values, rank - 1, format, |line| pass.row(line));
        along(&rows.values, rank - 2, out, |line| {
            ReducePass { format, scalar, ..pass }.column(line)
        })
    }

    /// A few tall columns are cut into slices. A leading dimension is transposed to be the columns.
    fn reduce_columns(&self, x: &Staged, dim: usize, pass: ReducePass, out: DType) -> Staged {
        let (values, is_block) = (&x.values, x.format.is_block());
        let length = values.shape()[dim];
        let busy = values.data().len() / length / values.cols() * tiles(values.cols());
        let slices = (self.cores / busy).min(tiles(length));
        // The largest of the slices' largest is the same however they are cut.
        if pass.is_max || tiles(length) < SHARED_COLUMN_TILES || slices < 2 {
            return along(values, dim, out, |line| pass.column(line));
        }
        let first = ReducePass { scalar: 1.0, ..pass };
        let on_vector_unit = !is_block && pass.path.fp32_acc;
        let second = ReducePass { on_vector_unit, format: DType::Fp32, ..pass };
        along(values, dim, out, |line| {
            let parts = line.chunks(tiles(length).div_ceil(slices) * TILE);
            second.column(&parts.map(|part| first.column(part)).collect::<Vec<_>>())
        })
    }
}

/// Reduces each line along `dim` to one value, and packs the results.
fn along(x: &Tensor, dim: usize, format: DType, reduce: impl Fn(&[f32]) -> f32 + Sync) -> Staged {
    let mut shape = x.shape().to_vec();
    let length = std::mem::replace(&mut shape[dim], 1);
    let (stride, cols) = (shape[dim..].iter().product::<usize>(), shape[shape.len() - 1]);
    let values = packed_rows(&shape, format, |row, results| {
        let mut line = Vec::with_capacity(length);
        for (index, result) in (row * cols..).zip(&mut results[..cols]) {
            let first = index / stride * stride * length + index % stride;
            line.clear();
            line.extend(x.data()[first..].iter().step_by(stride).take(length));
            *result = reduce(&line);
        }
    });
    Staged { values, format }
}

impl ReducePass {
    /// What the matrix unit reads of a value. It holds even the scalar in the lines' width.
    fn unpack(self, value: f32) -> f32 {
        if self.format == DType::Fp32 { self.path.read(value) } else { truncate_to_bf16(value) }
    }

    fn unpacked(self, line: &[f32]) -> Vec<f32> {
        line.iter().map(|&value| self.unpack(value)).collect()
    }

    /// Where the matrix unit does not sum, the vector unit applies the scalar afterwards.
    fn scaled(self, result: f32) -> f32 {
        if self.scalar == 1.0 { result } else { self.path.store(mul(result, self.scalar)) }
    }

    fn largest(self, line: &[f32]) -> f32 {
        let exact = || line.iter().copied().max_by(f32::total_cmp).unwrap_or(f32::NEG_INFINITY);
        self.scaled(if self.on_vector_unit { exact() } else { largest(&self.unpacked(line)) })
    }

    fn row(self, line: &[f32]) -> f32 {
        if self.is_max {
            return self.largest(line);
        }
        if !self.on_vector_unit {
            return self.path.sum_row(0.0, &self.unpacked(line), self.unpack(self.scalar));
        }
        let tile = folded(line);
        let lane = |lane: usize| nested([0, 1, 16, 17].map(|col| tile[2 * lane + col]));
        let pair = |first: usize| add(lane(first), lane(first + 4));
        self.scaled(add(add(pair(0), pair(2)), add(pair(1), pair(3))))
    }

    fn column(self, line: &[f32]) -> f32 {
        if self.is_max {
            return self.largest(line);
        }
        if !self.on_vector_unit {
            return self.path.sum_column(0.0, &self.unpacked(line), self.unpack(self.scalar));
        }
        let tile = folded(line);
        let face = |first: usize| nested([0, 4, 8, 12].map(|row| tile[first + row]));
        self.scaled(nested([0, 1, 2, 3].map(|row| add(face(row), face(row + 16)))))
    }

    /// A single tile: its four faces' columns go into one row, which is then reduced as a column.
    fn tile(self, x: &Tensor) -> f32 {
        if self.is_max {
            return self.largest(x.data());
        }
        let value = |row: usize, col: usize| {
            if row < x.rows() && col < x.cols() { self.unpack(x.row(row)[col]) } else { 0.0 }
        };
        let sums = (0..BLOCK).map(|col| {
            let faces = [(0, 0), (0, BLOCK), (BLOCK, 0), (BLOCK, BLOCK)].into_iter();
            let column =
                faces.flat_map(|(top, left)| (top..top + BLOCK).map(move |row| (row, left)));
            let column: Vec<f32> = column.map(|(row, left)| value(row, left + col)).collect();
            self.unpack(self.path.sum_column(0.0, &column, 1.0))
        });
        self.scaled(self.path.sum_column(0.0, &sums.collect::<Vec<_>>(), 1.0))
    }
}

fn add(a: f32, b: f32) -> f32 {
    mad(1.0, a, b)
}

/// The sum of four values, from the last to the first.
fn nested([a, b, c, d]: [f32; 4]) -> f32 {
    add(a, add(b, add(c, d)))
}

/// The vector unit first adds a line's tiles together.
fn folded(line: &[f32]) -> [f32; TILE] {
    let mut sums = [0.0; TILE];
    for (index, &value) in line.iter().enumerate() {
        sums[index % TILE] = add(sums[index % TILE], value);
    }
    sums
}
