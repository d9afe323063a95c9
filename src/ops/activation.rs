//! `ttnn.relu`, `ttnn.silu` and the three forms of `ttnn.gelu`.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use statrs::function::erf::erfc;

use super::{Argument, Call, Exact, Held, Inputs, Matrix, Operation, Signature, Work, mapped};
use crate::hardware::{Activation, Card, Grid, Spec};
use crate::tensix::ops::activate;
use crate::tensor::Tensor;

/// √(2/π), and the factor of the cubic term in GELU's tanh form.
const TANH_SCALE: f64 = 0.797_884_560_802_865_4;
const TANH_CUBIC: f64 = 0.044_715;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Activate {
    pub function: Activation,
}

/// Each function is `x` times a gate that rises from 0 to 1. The approximate GELU stands for the
/// true one.
impl Activation {
    fn gate(self, x: f64) -> f64 {
        match self {
            Self::Relu => f64::from(x > 0.0),
            Self::Silu => 1.0 / (1.0 + (-x).exp()),
            Self::Gelu | Self::GeluApprox => 0.5 * erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => 0.5 * (1.0 + (TANH_SCALE * (x + TANH_CUBIC * x * x * x)).tanh()),
        }
    }

    pub fn exact(self, x: f64) -> f64 {
        x * self.gate(x)
    }

    pub fn slope(self, x: f64) -> f64 {
        let gate = self.gate(x);
        gate + x * match self {
            Self::Relu => 0.0,
            Self::Silu => gate * (1.0 - gate),
            Self::Gelu | Self::GeluApprox => (-0.5 * x * x).exp() / TAU.sqrt(),
            Self::GeluTanh => {
                2.0 * gate * (1.0 - gate) * TANH_SCALE * (1.0 + 3.0 * TANH_CUBIC * x * x)
            }
        }
    }
}

impl Operation for Activate {
    fn name(&self) -> &'static str {
        self.function.name()
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(vec![inputs[0].clone()])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let gelu = |variant| Call::on("gelu", 1).with("variant", Argument::member(variant));
        types.placing(match self.function {
            Activation::Gelu => gelu("GeluVariant.Accurate"),
            Activation::GeluApprox => gelu("GeluVariant.FastLut"),
            Activation::GeluTanh => gelu("GeluVariant.Tanh"),
            function => Call::on(function.name(), 1),
        })
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let timing = &card.op_timing;
        let function = match self.function {
            Activation::Relu => 0.0,
            Activation::Silu => timing.silu_tile_cycles,
            Activation::Gelu | Activation::GeluTanh => timing.gelu_tile_cycles,
            Activation::GeluApprox => card.extra_timing.gelu_approx_cycles,
        };
        Some(Work::elementwise(types, timing.tile_cycles + function, grid).us(card))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        Ok(vec![activate(&inputs[0], self.function, types.inputs[0].format)])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![mapped(inputs[0].matrix().into_owned(), |x| self.function.exact(x))])
    }

    fn backward(
        &self,
        _: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        Ok(vec![mapped(inputs[0].matrix().into_owned(), |x| self.function.slope(x)) * &at[0]])
    }
}
