//! `ttnn.add` and `ttnn.mul`. The operands' formats decide which unit does the work. Unless it is
//! told otherwise, ttnn gives `out` the first one's format.

use anyhow::{Result, ensure};

use super::datapath::Datapath;
use super::vector_unit::{mad, mul};
use crate::hardware::{DType, Fidelity};
use crate::tensix::formats::packed_rows;
use crate::tensix::matrix::vectorised;
use crate::tensor::{Tensor, round_to_bf16};

/// The element-wise sum. `b` has `a`'s shape, or is one row that is added to every row.
pub fn sum(a: &Tensor, b: &Tensor, formats: [DType; 2], out: DType) -> Result<Tensor> {
    let path = datapath(formats, out);
    if formats == [DType::Fp32; 2] {
        combine(
            "add",
            [a, b],
            out,
            #[inline(always)]
            move |a, b| mad(1.0, a, b),
        )
    } else {
        combine(
            "add",
            [a, b],
            out,
            #[inline(always)]
            move |a, b| path.add(a, b),
        )
    }
}

/// The element-wise product, of the same shapes as [`sum`] takes.
pub fn product(a: &Tensor, b: &Tensor, formats: [DType; 2], out: DType) -> Result<Tensor> {
    let path = datapath(formats, out);
    if formats.iter().any(|format| matches!(format, DType::Bfp8 | DType::Bfp4)) {
        return combine(
            "multiply",
            [a, b],
            out,
            #[inline(always)]
            move |a, b| path.multiply(a, b),
        );
    }
    combine(
        "multiply",
        [a, b],
        out,
        #[inline(always)]
        move |a, b| {
            let exact = mul(a, b);
            // In 16 bits a positive zero beats even an infinity.
            let narrow =
                if (a.to_bits() == 0) | (b.to_bits() == 0) { 0.0 } else { round_to_bf16(exact) };
            if path.fp32_acc { exact } else { narrow }
        },
    )
}

fn datapath([a, b]: [DType; 2], out: DType) -> Datapath {
    Datapath { fidelity: Fidelity::HiFi4, fp32_acc: [a, b, out].contains(&DType::Fp32) }
}

fn combine(
    verb: &str,
    [a, b]: [&Tensor; 2],
    format: DType,
    operation: impl Fn(f32, f32) -> f32 + Copy + Sync,
) -> Result<Tensor> {
    let height = b.batch() * b.rows();
    ensure!(
        a.cols() == b.cols() && (height == 1 || a.rows() == b.rows() && a.batch() == b.batch()),
        "cannot {verb} {:?} and {:?}: the shapes differ",
        a.shape(),
        b.shape()
    );
    Ok(packed_rows(a.shape(), format, |index, row| {
        let operands = a.row(index).iter().zip(b.row(index % height));
        vectorised(
            #[inline(always)]
            move || {
                for (result, (&left, &right)) in row.iter_mut().zip(operands) {
                    *result = operation(left, right);
                }
            },
        );
    }))
}
