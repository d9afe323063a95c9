//! The values of the f64 reference.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, ArrayViewMut1, CowArray, Ix2};
use rayon::prelude::*;

use super::product::{Factor, product};
use crate::metrics::Accuracy;
use crate::tensor::Tensor;
use crate::tensor::product::view;

/// A tensor in f64, with the rows of all its matrices stacked.
pub type Matrix = Array2<f64>;

/// An operand stays in f32, so that a large weight is never held in f64.
#[derive(Clone)]
pub enum Exact {
    Given(Arc<Tensor>),
    Computed(Arc<Matrix>),
}

impl Exact {
    pub fn matrix(&self) -> CowArray<'_, f64, Ix2> {
        match self {
            Self::Given(tensor) => widen(tensor).into(),
            Self::Computed(matrix) => matrix.view().into(),
        }
    }

    pub fn tensor(&self) -> Tensor {
        narrow(&self.matrix().into_owned())
    }

    /// How far `output` is from these values.
    pub fn accuracy_of(&self, output: &Tensor) -> Accuracy {
        match self {
            Self::Given(tensor) => Accuracy::of(output.data(), tensor.data(), output.cols()),
            Self::Computed(matrix) => {
                let matrix = matrix.as_standard_layout();
                Accuracy::of(output.data(), matrix.as_slice().unwrap_or_default(), output.cols())
            }
        }
    }

    /// The values at these places, with zeros for those that have none, in rows of `cols`.
    pub fn gathered(&self, places: &[Option<usize>], cols: usize) -> Matrix {
        let all = self.matrix();
        let value = |place: usize| all[[place / all.ncols(), place % all.ncols()]];
        Matrix::from_shape_fn((places.len() / cols, cols), |(row, col)| {
            places[row * cols + col].map_or(0.0, value)
        })
    }

    /// The same values in rows of `cols`.
    pub fn rewrapped(&self, cols: usize) -> Matrix {
        let values = Vec::from_iter(self.matrix().iter().copied());
        view(&values, cols).to_owned()
    }

    pub fn columns(&self, columns: &[usize]) -> Matrix {
        match self {
            Self::Given(tensor) => {
                let size = (tensor.batch() * tensor.rows(), columns.len());
                Matrix::from_shape_fn(size, |(row, col)| tensor.row(row)[columns[col]].into())
            }
            Self::Computed(matrix) => matrix.select(ndarray::Axis(1), columns),
        }
    }

    /// The rows of these numbers, in this order.
    pub fn picked(&self, rows: &[usize]) -> Matrix {
        match self {
            Self::Given(tensor) => {
                view(tensor.data(), tensor.cols()).select(ndarray::Axis(0), rows).mapv(f64::from)
            }
            Self::Computed(matrix) => matrix.select(ndarray::Axis(0), rows),
        }
    }

    /// `count` rows, from row `first`.
    pub fn rows(&self, first: usize, count: usize) -> CowArray<'_, f64, Ix2> {
        let rows = ndarray::s![first..first + count, ..];
        match self {
            Self::Given(tensor) => {
                view(tensor.data(), tensor.cols()).slice(rows).mapv(f64::from).into()
            }
            Self::Computed(matrix) => matrix.slice(rows).into(),
        }
    }
}

/// `left` times `right`, on all cores.
pub fn times<'a, R>(left: ArrayView2<f64>, right: ArrayView2<'a, R>) -> Matrix
where
    Factor<'a>: From<ArrayView2<'a, R>>,
{
    let size = (left.nrows(), right.ncols());
    Matrix::from_shape_vec(size, product(Factor::Wide(left), right.into()))
        .expect("a product has this shape")
}

/// Applies `function` to every value, on all cores.
pub fn mapped(matrix: Matrix, function: impl Fn(f64) -> f64 + Sync) -> Matrix {
    let mut matrix =
        if matrix.is_standard_layout() { matrix } else { matrix.as_standard_layout().into_owned() };
    let values = matrix.as_slice_mut().expect("the layout is standard");
    values.par_iter_mut().with_min_len(1 << 12).for_each(|value| *value = function(*value));
    matrix
}

/// Turns a row of scores into weights that sum to one.
pub fn softmax(mut row: ArrayViewMut1<f64>) {
    let largest = row.fold(f64::NEG_INFINITY, |largest, &score| largest.max(score));
    row.mapv_inplace(|score| (score - largest).exp());
    row /= row.sum();
}

pub fn widen(tensor: &Tensor) -> Matrix {
    view(tensor.data(), tensor.cols()).mapv(f64::from)
}

pub fn narrow(matrix: &Matrix) -> Tensor {
    Tensor::from_rows([matrix.nrows(), matrix.ncols()], |row, values| {
        values.iter_mut().zip(matrix.row(row)).for_each(|(value, &wide)| *value = wide as f32);
    })
}
