//! The kernels for a softmax along any axis. They always take the largest value away, and their
//! exponential is never the rough one.

use rayon::prelude::*;

use super::super::datapath::Datapath;
use super::super::functions::{exp_tile, reciprocal_tile};
use super::super::reduce::largest;
use super::super::vector::Vector;
use crate::hardware::{ComputeConfig, DType, TILE};
use crate::tensix::formats::{pack, packed_rows};
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Row,
    Column,
}

/// A softmax along each row or each column of a matrix.
pub(super) struct LineSoftmax {
    pub compute: ComputeConfig,
    pub direction: Direction,
    /// A line that is too long for L1 has its tiles added together before they are summed.
    pub streamed: bool,
}

impl LineSoftmax {
    pub fn compute(&self, x: &Tensor, dtype: DType) -> Tensor {
        let (values, padding) = match self.direction {
            Direction::Row => (self.of_rows(x), None),
            // Columns of padding get a softmax too, and share an exponent with the last real ones.
            Direction::Column => {
                let column = Tensor::from_rows([x.batch(), x.rows()], |matrix, column| {
                    for (row, value) in (matrix * x.rows()..).zip(column) {
                        *value = x.padding(row);
                    }
                });
                (self.of_rows(&x.transposed()).transposed(), Some(self.of_rows(&column)))
            }
        };
        packed_rows(x.shape(), dtype, |index, row| {
            row.fill(padding.as_ref().map_or(0.0, |padding| padding.data()[index]));
            row[..x.cols()].copy_from_slice(values.row(index));
        })
    }

    /// What the registers hold at the end.
    fn of_rows(&self, lines: &Tensor) -> Tensor {
        let (path, length) = (Datapath::from(self.compute), lines.cols());
        packed_rows(lines.shape(), DType::Fp32, |index, line| {
            line[..length].copy_from_slice(lines.row(index));
            // The padding counts as zeros here, so a line far below zero loses its weights.
            let largest = path.largest_of_row(line);
            for tile in line.as_chunks_mut().0 {
                let below = Vector(*tile).map(|x| path.read(path.subtract(path.read(x), largest)));
                *tile = exp_tile(below, false, path.fp32_acc).0;
            }
            line[length..].fill(0.0);
            let sum = self.sum(line).into();
            let inverse = reciprocal_tile(sum, self.compute.math_approx_mode, path.fp32_acc).0[0];
            line.iter_mut().for_each(|value| *value = path.multiply(*value, inverse));
        })
    }

    fn sum(&self, weights: &[f32]) -> f32 {
        let path = Datapath::from(self.compute);
        let add = |sums: [f32; TILE], tile: &[f32; TILE]| {
            Vector::from_fn(|lane| path.add(sums[lane], tile[lane])).0
        };
        let folded = self.streamed.then(|| weights.as_chunks().0.iter().fold([0.0; TILE], add));
        let weights = folded.as_ref().map_or(weights, |sums| sums);
        match self.direction {
            Direction::Row => path.sum(weights),
            Direction::Column => path.sum_column(0.0, weights, 1.0),
        }
    }
}

/// A softmax along an axis before the last two, where every step is element-wise. The running maximum
/// waits in the tensor's own format, and so does everything else without `fp32_acc`.
pub(super) fn across_matrices(
    x: &Tensor,
    axis: usize,
    compute: ComputeConfig,
    dtype: DType,
) -> Tensor {
    let path = Datapath::from(compute);
    let between = if path.fp32_acc { DType::Fp32 } else { dtype };
    let (length, width) = (x.shape()[axis], x.cols().next_multiple_of(TILE));
    // Rows that are this far apart are neighbours along the axis.
    let stride = x.shape()[axis + 1..].iter().product::<usize>() / x.cols();
    let read = |index: usize| {
        let mut row = vec![0.0; width];
        path.read_row(x, index, &mut row);
        row
    };
    let step = |row: &mut [f32], other: &[f32], format, function: &dyn Fn(f32, f32) -> f32| {
        for (value, &other) in row.iter_mut().zip(other) {
            *value = function(path.read(*value), path.read(other));
        }
        pack(row, format);
    };
    let on_tiles = |row: &mut [f32], function: &dyn Fn(Vector) -> Vector| {
        for tile in row.as_chunks_mut().0 {
            *tile = function(Vector(*tile).map(|value| path.read(value))).0;
        }
        pack(row, between);
    };
    let weights = |index: usize, maxima: &[f32]| {
        let mut row = read(index);
        step(&mut row, maxima, between, &|value, maximum| path.subtract(value, maximum));
        on_tiles(&mut row, &|below| exp_tile(below, false, path.fp32_acc));
        row
    };
    let statistics = |line: usize| {
        let rows =
            (0..length).map(|place| (line / stride * length + place) * stride + line % stride);
        let mut maxima = vec![f32::from_bits(u32::MAX); width];
        for index in rows.clone() {
            step(&mut maxima, &read(index), dtype, &|maximum, value| largest(&[maximum, value]));
        }
        let mut sums = vec![0.0; width];
        for index in rows {
            step(&mut sums, &weights(index, &maxima), between, &|sum, weight| {
                path.add(sum, weight)
            });
        }
        on_tiles(&mut sums, &|sum| reciprocal_tile(sum, compute.math_approx_mode, path.fp32_acc));
        (maxima, sums)
    };
    let lines: Vec<_> =
        (0..x.batch() * x.rows() / length).into_par_iter().map(statistics).collect();
    packed_rows(x.shape(), dtype, |index, row| {
        let (maxima, inverses) = &lines[index / (length * stride) * stride + index % stride];
        row.copy_from_slice(&weights(index, maxima));
        step(row, inverses, DType::Fp32, &|weight, inverse| path.multiply(weight, inverse));
    })
}
