//! `matmul`, `linear` and `minimal_matmul` as a step of a graph.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Result, ensure};
use ndarray::{Axis, concatenate};

use super::{Blocking, Fusion, Kernel, a_spec, assess, l1, out_spec, refusal, w_spec};
use crate::hardware::{Activation, Card, DType, Grid, Matmul, MatmulFamily, Spec};
use crate::ops::{
    Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes, mapped, times,
};
use crate::tensix::matmul::{Product, Recipe};
use crate::tensix::matrix;
use crate::tensix::ops::Datapath;
use crate::tensor::Tensor;
use crate::tensor::product::view;

impl Matmul {
    /// All that the case's settings do to its bits.
    pub fn recipe(&self) -> Recipe {
        let (blocking, fusion) = (Blocking::of(self), Fusion::of(self));
        let depths = [self.tiles()[1], blocking.depth];
        let kernel = match blocking.kernel {
            Kernel::Minimal => {
                let widths = [blocking.per_core[1], blocking.block[1]];
                Recipe::minimal(self.compute, depths, widths, self.out_dtype)
            }
            // This kernel sums all of K in its registers.
            Kernel::MultiCore => {
                Recipe::blocked(self.compute, [depths[0]; 2], false, self.out_dtype)
            }
            _ => Recipe::blocked(self.compute, depths, fusion.fused_bias, self.out_dtype),
        };
        Recipe {
            separate_bias: fusion.separate_bias,
            activation: self.fused_activation,
            separate_activation: fusion.separate_activation.is_some(),
            ..kernel
        }
    }

    /// The product with its bias, before any activation.
    fn sums(types: &Signature, inputs: &Inputs<Exact>) -> Result<Matrix> {
        let mut product = each_product(types, &inputs[0], &inputs[1], false)?;
        inputs.optional(2).inspect(|bias| product += &bias.matrix());
        Ok(product)
    }
}

/// `x` times the weights, or times their transposes. Each weight meets an equal share of the rows, or
/// all of them if the weights share one matrix of activations.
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
    let is_shared = !transposed && types.inputs[0].matrices()[0] < batch;
    let shares = x.axis_chunks_iter(Axis(0), if is_shared { x.nrows() } else { x.nrows() / batch });
    let shares = shares.cycle().take(batch).enumerate();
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

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (a, w) = (&inputs[0], &inputs[1]);
        let ([a_batch, m, k], [w_batch, w_rows, n]) = (a.matrices(), w.matrices());
        ensure!(
            [k, w_rows] == [self.k; 2] && (a_batch == w_batch || a_batch.min(w_batch) == 1),
            "cannot multiply {:?} by {:?} over a K of {}",
            a.shape,
            w.shape,
            self.k
        );
        for (given, stated) in [(a, a_spec(self)), (w, w_spec(self))] {
            let (given, stated) = ((given.format, given.memory), (stated.format, stated.memory));
            ensure!(given == stated, "an operand is {given:?}, and the case has {stated:?}");
        }
        let bias = inputs.optional(2).map(Spec::values);
        ensure!(bias == self.bias.then_some(n), "the bias does not fit the case's {n} columns");
        let batched = if w_batch > a_batch { w } else { a };
        let mut shape = batched.shape.clone();
        shape.splice(shape.len().saturating_sub(2).., [m, n]);
        Ok(vec![out_spec(self).reshaped(shape)])
    }

    fn call(&self, _: &Signature, _: Grid) -> Call {
        self.ttnn_call()
    }

    fn check(&self, _: &Signature, _: Grid) -> Result<u64, String> {
        refusal(self).map_or_else(|| Ok(l1::buffer_end(self, &Blocking::of(self))), Err)
    }

    fn predict_us(&self, _: &Signature, _: Grid, card: &Card) -> Option<f64> {
        assess(self, card).predicted_us
    }

    fn extrapolated(&self, _: &Signature, _: Grid, card: &Card) -> Option<String> {
        assess(self, card).extrapolated
    }

    fn unverified(&self, _: &Signature) -> Option<String> {
        let fused = Fusion::of(self).fused_activation?;
        let is_checked = fused.is_gate() || matches!(fused, Activation::Sigmoid | Activation::Tanh);
        (!is_checked).then(|| format!("a fused {fused}"))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let path = Datapath::from(self.compute);
        let unpacked = [0, 1, 2].map(|role| {
            let is_fp32 = types.inputs.optional(role)?.format == DType::Fp32;
            is_fp32.then(|| inputs[role].map(|value| path.read(value)))
        });
        let operand = |role: usize| unpacked[role].as_ref().unwrap_or(&inputs[role]);
        let (a, w, bias) = (operand(0), operand(1), inputs.optional(2).map(|_| operand(2)));
        let repeated = (w.batch() > a.batch()).then(|| {
            let repeat =
                |index: usize, row: &mut [f32]| row.copy_from_slice(a.row(index % a.rows()));
            Tensor::from_rows(w.shape_with(a.rows(), a.cols()), repeat)
        });
        let (a, tile_columns) = (repeated.as_ref().unwrap_or(a), inputs[1].tile_columns.as_deref());
        Ok(vec![
            Product { a, w, bias, tile_columns }
                .follow(self.recipe(), matrix::MatrixKernel::fastest())?,
        ])
    }

    fn arithmetic_key(&self) -> Option<u64> {
        Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(self.recipe()))
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let sums = Self::sums(types, inputs)?;
        Ok(vec![match self.fused_activation {
            Some(function) => mapped(sums, |x| function.exact(x)),
            None => sums,
        }])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        ensure!(self.a_batch() == self.batch, "shared activations have no backward pass");
        let at_sums = match self.fused_activation {
            Some(function) => mapped(Self::sums(types, inputs)?, |x| function.slope(x)) * &at[0],
            None => at[0].clone(),
        };
        Ok(vec![each_product(types, &Exact::Computed(at_sums.into()), &inputs[1], true)?])
    }
}
