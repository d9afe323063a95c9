//! `ttnn.add`, `subtract`, `multiply` and `divide`, which share their kernels. The operands' formats
//! and `fast_and_approximate_mode` decide which unit does the work.

use super::activation::activate_registers;
use super::datapath::Datapath;
use super::functions::{quotient, reciprocal};
use super::vector::Vector;
use super::vector_unit::{mad, mul};
use crate::hardware::{Activation, DType, Fidelity, TILE};
use crate::tensix::formats::{pack, packed_rows};
use crate::tensix::matrix::vectorised;
use crate::tensor::{Tensor, broadcast_row, round_to_bf16};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// One side of the operator.
#[derive(Debug, Clone, Copy)]
pub enum Side<'a> {
    Tensor(&'a Tensor, DType),
    Scalar(f32),
}

/// All that decides the bits, beside the terms.
#[derive(Debug, Clone, Copy)]
pub struct BinaryKernel<'a> {
    pub operator: Operator,
    /// `fast_and_approximate_mode`, if the call states it.
    pub fast: Option<bool>,
    /// The functions that the left and the right term pass through first.
    pub before: [&'a [Activation]; 2],
    pub after: &'a [Activation],
    /// A row-major tensor is repeated by the reader, and a tiled one may be by the matrix unit.
    pub is_tiled: bool,
    pub out: DType,
}

impl Operator {
    /// Whether ttnn leaves the matrix unit, for tensors in these formats and this stated mode.
    pub fn is_on_vector_unit(self, fast: Option<bool>, formats: &[DType]) -> bool {
        let is_fast = match self {
            Self::Add | Self::Subtract => fast.unwrap_or(true),
            Self::Multiply => formats.iter().any(|own| own.is_block()) || fast.unwrap_or(false),
            Self::Divide => fast.unwrap_or(false),
        };
        !is_fast || formats.iter().all(|&own| own == DType::Fp32)
    }
}

/// How ttnn runs one call.
#[derive(Debug, Clone, Copy)]
struct Route {
    on_vector_unit: bool,
    path: Datapath,
    /// The format of the first tensor, which a scalar's follows.
    leading: DType,
    formats: [DType; 2],
}

impl BinaryKernel<'_> {
    /// A call on tiled tensors with ttnn's defaults.
    pub fn plain(operator: Operator, out: DType) -> Self {
        Self { operator, fast: None, before: [&[], &[]], after: &[], is_tiled: true, out }
    }

    /// The terms must broadcast to `shape`, and one at least must be a tensor.
    pub fn compute(&self, terms: [Side; 2], shape: &[usize]) -> Tensor {
        let route = self.route(terms);
        let repacked = self.repacked_side(terms, route);
        let rounds_to_even = (route.leading, self.out) == (DType::Fp32, DType::Bf16);
        packed_rows(shape, self.out, |index, left| {
            let right = &mut vec![0.0; left.len()][..];
            for (side, row) in [&mut *left, &mut *right].into_iter().enumerate() {
                load(terms[side], route.leading, shape, index, row);
                if repacked == Some(side) {
                    pack(row, route.formats[side]);
                }
                self.prepare(side, route, row);
            }
            self.combine(route, left, right);
            for &function in self.after {
                activate_registers(left.as_chunks_mut().0, function, route.path.fp32_acc);
            }
            if rounds_to_even {
                left.iter_mut().for_each(|value| *value = round_to_bf16(*value));
            }
        })
    }

    fn route(&self, terms: [Side; 2]) -> Route {
        let stated = terms.map(|term| match term {
            Side::Tensor(_, format) => Some(format),
            Side::Scalar(_) => None,
        });
        let leading = stated[0].or(stated[1]).unwrap_or(self.out);
        let tensors = Vec::from_iter(stated.into_iter().flatten());
        let scalar = if leading == DType::Fp32 { leading } else { DType::Bf16 };
        let formats = stated.map(|format| format.unwrap_or(scalar));
        let fp32_acc = formats.contains(&DType::Fp32) || self.out == DType::Fp32;
        Route {
            on_vector_unit: self.operator.is_on_vector_unit(self.fast, &tensors),
            path: Datapath { fidelity: Fidelity::HiFi4, fp32_acc },
            leading,
            formats,
        }
    }

    /// Of two tensors whose matrices have these rows and columns, the one that the matrix unit may
    /// repeat within a tile.
    pub fn repeated_side(sizes: impl Iterator<Item = (usize, usize)> + Clone) -> Option<usize> {
        let first = sizes.clone().next()?;
        sizes.clone().find(|&size| size != first)?;
        let side = |is_repeated: fn((usize, usize)) -> bool| sizes.clone().position(is_repeated);
        side(|size| size == (1, 1)).or(side(|size| size.0 == 1)).or(side(|size| size.1 == 1))
    }

    /// A repeated bf16 term is packed again, and so loses any NaN and the sign of a zero.
    fn repacked_side(&self, terms: [Side; 2], route: Route) -> Option<usize> {
        let [Side::Tensor(left, DType::Bf16), Side::Tensor(right, DType::Bf16)] = terms else {
            return None;
        };
        let sizes = [left, right].into_iter().map(|tensor| (tensor.rows(), tensor.cols()));
        Self::repeated_side(sizes).filter(|_| self.is_tiled && !route.path.fp32_acc)
    }

    /// Applies a term's own functions, whose result waits in L1 in the term's format.
    fn prepare(&self, side: usize, route: Route, row: &mut [f32]) {
        let inverts = side == 1 && self.operator == Operator::Divide && !route.on_vector_unit;
        let has_functions = inverts || !self.before[side].is_empty();
        // The matrix unit copies into 32 bits by adding zero. Only fp32 has a way around it.
        let is_copied =
            if route.on_vector_unit { route.formats[side] != DType::Fp32 } else { has_functions };
        if route.path.fp32_acc && is_copied {
            row.iter_mut().for_each(|value| *value = route.path.add(*value, 0.0));
        }
        if !has_functions {
            return;
        }
        for &function in self.before[side].iter().chain(inverts.then_some(&Activation::Reciprocal))
        {
            activate_registers(row.as_chunks_mut().0, function, route.path.fp32_acc);
        }
        pack(row, route.formats[side]);
    }

    fn combine(&self, route: Route, left: &mut [f32], right: &[f32]) {
        let Route { path: path @ Datapath { fp32_acc, .. }, on_vector_unit, .. } = route;
        let sign = if self.operator == Operator::Subtract { -1.0 } else { 1.0 };
        match (self.operator, on_vector_unit) {
            (Operator::Add, false) => zip_with(
                left,
                right,
                #[inline(always)]
                |a, b| path.add(a, b),
            ),
            (Operator::Subtract, false) => zip_with(
                left,
                right,
                #[inline(always)]
                |a, b| path.subtract(a, b),
            ),
            (Operator::Multiply | Operator::Divide, false) => zip_with(
                left,
                right,
                #[inline(always)]
                |a, b| path.multiply(a, b),
            ),
            (Operator::Add | Operator::Subtract, true) => zip_with(
                left,
                right,
                #[inline(always)]
                |a, b| {
                    let exact = mad(sign, b, a);
                    if fp32_acc { exact } else { round_to_bf16(exact) }
                },
            ),
            (Operator::Multiply, true) => zip_with(
                left,
                right,
                #[inline(always)]
                |a, b| {
                    let exact = mul(a, b);
                    // In 16 bits a positive zero beats even an infinity.
                    let has_zero = (a.to_bits() == 0) | (b.to_bits() == 0);
                    let narrow = if has_zero { 0.0 } else { round_to_bf16(exact) };
                    if fp32_acc { exact } else { narrow }
                },
            ),
            (Operator::Divide, true) if fp32_acc => zip_with(left, right, quotient),
            (Operator::Divide, true) => {
                for (a, b) in left.as_chunks_mut::<TILE>().0.iter_mut().zip(right.as_chunks().0) {
                    *a = narrow_quotient(Vector(*a), Vector(*b)).0;
                }
            }
        }
    }
}

/// Fills `row` with the values of `term` that meet row `index` of a result of `shape`.
fn load(term: Side, leading: DType, shape: &[usize], index: usize, row: &mut [f32]) {
    match term {
        Side::Scalar(value) if leading == DType::Fp32 => row.fill(value),
        Side::Scalar(value) => row.fill(round_to_bf16(value)),
        Side::Tensor(tensor, _) => {
            let own = broadcast_row(tensor.shape(), shape, index);
            if tensor.cols() < shape.last().copied().unwrap_or(1) {
                row.fill(tensor.data()[own]);
            } else {
                tensor.load_row(own, row);
            }
        }
    }
}

#[inline(always)]
fn zip_with(left: &mut [f32], right: &[f32], operation: impl Fn(f32, f32) -> f32) {
    vectorised(
        #[inline(always)]
        move || {
            for (a, &b) in left.iter_mut().zip(right) {
                *a = operation(*a, b);
            }
        },
    );
}

fn narrow_quotient(a: Vector, b: Vector) -> Vector {
    let by_zero = a.map(|a| if a.to_bits() == 0 { f32::NAN } else { f32::INFINITY.copysign(a) });
    a.times(reciprocal(b, true)).or_where(b, |b| b.to_bits() == 0, by_zero).map(round_to_bf16)
}
