//! `matmul`, `linear` and `minimal_matmul` as a step of a graph.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Result, ensure};
use ndarray::{Axis, concatenate};

use super::{Blocking, assess, l1, refusal, resolve};
use crate::hardware::{Card, Format, Grid, Matmul, MatmulFamily, Spec};
use crate::ops::{Exact, Held, Inputs, Matrix, Operation, Roles, Signature, times};
use crate::tensix::matmul::{Arithmetic, Product};
use crate::tensix::matrix::Kernel;
use crate::tensix::ops::add;
use crate::tensor::Tensor;
use crate::tensor::product::view;

impl Matmul {
    /// ttnn cannot fuse a bias into a batched product, and adds it in a call of its own.
    fn arithmetic(&self) -> Arithmetic {
        Arithmetic::of_case(&Self { bias: self.bias && self.batch == 1, ..*self }, &resolve(self))
    }
}

/// `x` times the weights, or times their transposes. Each weight meets an equal share of the rows.
fn each_product(types: &Signature, x: &Exact, w: &Exact, transposed: bool) -> Result<Matrix> {
    let (x, [batch, depth, _]) = (x.matrix(), types.inputs[1].matrices());
    let product = |(entry, rows)| match w {
        Exact::Given(w) => {
            let w = view(w.matrix(entry), w.cols());
            times(rows, if transposed { w.t() } else { w })
        }
        Exact::Computed(_) => {
            let w = w.rows(entry * depth, depth);
            times(rows, if transposed { w.t() } else { w.view() })
        }
    };
    let shares = x.axis_chunks_iter(Axis(0), x.nrows() / batch).enumerate();
    let mut products: Vec<Matrix> = shares.map(product).collect();
    if batch == 1 {
        return Ok(products.remove(0));
    }
    Ok(concatenate(Axis(0), &products.iter().map(Matrix::view).collect::<Vec<_>>())?)
}

/// On the emulator the operands may be whole tile rows and columns picked from the case's. The case
/// still decides the legality, the time and the order of accumulation.
impl Operation for Matmul {
    fn name(&self) -> &'static str {
        match self.config.family() {
            MatmulFamily::Minimal => "minimal_matmul",
            _ if self.bias => "linear",
            _ => "matmul",
        }
    }

    fn roles(&self) -> Roles {
        Roles { required: &["a", "w"], optional: &["bias"] }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (a, w) = (&inputs[0], &inputs[1]);
        let ([a_batch, _, k], [w_batch, w_rows, n]) = (a.matrices(), w.matrices());
        ensure!(
            [k, w_rows] == [self.k; 2] && [1, a_batch].contains(&w_batch),
            "cannot multiply {:?} by {:?} over a K of {}",
            a.shape,
            w.shape,
            self.k
        );
        let (given, stated) = ([a.format, w.format], [self.a_dtype, self.w_dtype]);
        ensure!(given == stated, "the operands are {given:?}, and the case has {stated:?}");
        let bias = inputs.optional(2).map(|bias| bias.shape.iter().product());
        ensure!(bias == self.bias.then_some(n), "the bias does not fit the case's {n} columns");
        Ok(vec![Spec::new([&a.shape[..a.shape.len() - 1], &[n]].concat(), self.out_dtype)])
    }

    fn check(&self, _: &Signature, _: Grid) -> Result<u64, String> {
        refusal(self).map_or_else(|| Ok(l1::bytes(self, &Blocking::of(self))), Err)
    }

    fn predict_us(&self, _: &Signature, _: Grid, card: &Card) -> Option<f64> {
        assess(self, card).predicted_us
    }

    fn extrapolated(&self, card: &Card) -> Option<String> {
        assess(self, card).extrapolated
    }

    fn emulate(&self, _: &Signature, inputs: &Inputs<Held>) -> Result<Vec<Tensor>> {
        let format = self.out_dtype;
        ensure!(format == Format::Bf16, "the emulator writes bf16 outputs only, not {format}");
        let (a, w, bias) = (&inputs[0], &inputs[1], inputs.optional(2).map(|bias| &**bias));
        let (fused, separate) = if self.batch == 1 { (bias, None) } else { (None, bias) };
        let product = Product { a, w, bias: fused, tile_columns: w.tile_columns.as_deref() };
        let product = product.compute(self.arithmetic(), Kernel::fastest())?;
        let Some(bias) = separate else { return Ok(vec![product]) };
        let repeated =
            Tensor::from_rows(product.shape(), |_, row| row.copy_from_slice(bias.data()));
        Ok(vec![add(&product, &repeated)?])
    }

    fn arithmetic_key(&self) -> Option<u64> {
        let settings = (self.arithmetic(), self.out_dtype, self.batch);
        Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(settings))
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let mut product = each_product(types, &inputs[0], &inputs[1], false)?;
        inputs.optional(2).inspect(|bias| product += &bias.matrix());
        Ok(vec![product])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let at_output = Exact::Computed(at[0].clone().into());
        Ok(vec![each_product(types, &at_output, &inputs[1], true)?])
    }
}
