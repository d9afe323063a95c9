//! The functions of one value, such as `ttnn.gelu` and `ttnn.rsqrt`, in each of their modes.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use statrs::function::erf::erfc;

use super::{
    Argument, Call, Exact, Held, Inputs, Matrix, Operation, Regime, Signature, Takes, Work, mapped,
};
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

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The share of the normal distribution that lies below `x`, and its tanh form.
fn normal_share(x: f64) -> f64 {
    0.5 * erfc(-x * FRAC_1_SQRT_2)
}

fn tanh_share(x: f64) -> f64 {
    0.5 * (1.0 + (TANH_SCALE * (x + TANH_CUBIC * x * x * x)).tanh())
}

impl Activation {
    /// An approximate mode stands for the true function.
    pub fn exact(self, x: f64) -> f64 {
        match self {
            Self::Relu if x < 0.0 => 0.0,
            Self::Relu => x,
            Self::Silu => x * sigmoid(x),
            Self::Gelu | Self::GeluApprox => x * normal_share(x),
            Self::GeluTanh => x * tanh_share(x),
            Self::Sigmoid | Self::SigmoidApprox | Self::SigmoidFastExp => sigmoid(x),
            Self::Tanh => x.tanh(),
            Self::Exp | Self::ExpApprox => x.exp(),
            Self::Sqrt | Self::SqrtApprox => x.sqrt(),
            Self::Rsqrt | Self::RsqrtApprox => x.sqrt().recip(),
            Self::Reciprocal => x.recip(),
            Self::Square | Self::Pow2 => x * x,
            Self::Pow3 => x * x * x,
            Self::Neg => -x,
            Self::Abs => x.abs(),
        }
    }

    pub fn slope(self, x: f64) -> f64 {
        let y = || self.exact(x);
        match self {
            Self::Relu => f64::from(x > 0.0),
            Self::Silu => {
                let gate = sigmoid(x);
                gate + x * (gate * (1.0 - gate))
            }
            Self::Gelu | Self::GeluApprox => {
                normal_share(x) + x * ((-0.5 * x * x).exp() / TAU.sqrt())
            }
            Self::GeluTanh => {
                let (gate, steepness) = (tanh_share(x), 1.0 + 3.0 * TANH_CUBIC * x * x);
                gate + x * (2.0 * gate * (1.0 - gate) * TANH_SCALE * steepness)
            }
            Self::Sigmoid | Self::SigmoidApprox | Self::SigmoidFastExp => y() * (1.0 - y()),
            Self::Tanh => 1.0 - y().powi(2),
            Self::Exp | Self::ExpApprox => y(),
            Self::Sqrt | Self::SqrtApprox => 0.5 / y(),
            Self::Rsqrt | Self::RsqrtApprox => -0.5 * y() / x,
            Self::Reciprocal => -y() / x,
            Self::Square | Self::Pow2 => 2.0 * x,
            Self::Pow3 => 3.0 * x * x,
            Self::Neg => -1.0,
            Self::Abs => x.signum(),
        }
    }

    /// The function whose measured time stands for this one's, if it takes any.
    pub(super) fn timed_as(self) -> Option<Self> {
        match self {
            Self::Relu | Self::Neg | Self::Abs | Self::Square | Self::Reciprocal => None,
            Self::GeluTanh => Some(Self::Gelu),
            function => Some(function),
        }
    }

    /// What it adds to the time of the cheapest function. One that nobody measured borrows a like one's.
    pub(super) fn tile_cycles(self, card: &Card) -> f64 {
        let timing = &card.op_timing;
        match self.timed_as() {
            None => 0.0,
            Some(Self::Gelu) => timing.gelu_tile_cycles,
            Some(Self::Silu) => timing.silu_tile_cycles,
            Some(Self::Sigmoid | Self::SigmoidFastExp) => timing.sigmoid_tile_cycles,
            Some(Self::Sqrt | Self::Rsqrt) => timing.root_tile_cycles,
            Some(Self::GeluApprox | Self::SigmoidApprox | Self::ExpApprox) => {
                card.extra_timing.gelu_approx_cycles
            }
            Some(_) => timing.exp_tile_cycles,
        }
    }
}

impl Operation for Activate {
    fn name(&self) -> &'static str {
        self.function.name()
    }

    /// A root's inputs are positive.
    fn typical_values(&self, _: usize, noise: Tensor) -> Tensor {
        if self.function.exact(-1.0).is_nan() { noise.map(f32::abs) } else { noise }
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, rows: true, integers: false }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(vec![inputs[0].clone()])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let gelu = |variant| Call::on("gelu", 1).with("variant", Argument::member(variant));
        let sigmoid = |mode| Call::on("sigmoid", 1).with("mode", Argument::member(mode));
        let fast = |name| Call::on(name, 1).with("fast_and_approximate_mode", true);
        types.placing(match self.function {
            Activation::Gelu => gelu("GeluVariant.Accurate"),
            Activation::GeluApprox => gelu("GeluVariant.FastLut"),
            Activation::GeluTanh => gelu("GeluVariant.Tanh"),
            Activation::SigmoidApprox => sigmoid("SigmoidMode.FastApproximate"),
            Activation::SigmoidFastExp => sigmoid("SigmoidMode.AccurateWithFastExp"),
            Activation::ExpApprox => fast("exp"),
            Activation::SqrtApprox => fast("sqrt"),
            Activation::RsqrtApprox => fast("rsqrt"),
            Activation::Pow2 => Call::on("pow", 1).arg(2_usize),
            Activation::Pow3 => Call::on("pow", 1).arg(3_usize),
            function => Call::on(function.name(), 1),
        })
    }

    fn knows_l1(&self, types: &Signature) -> bool {
        types.is_plain()
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let tile_cycles = card.op_timing.function_cycles() + self.function.tile_cycles(card);
        let mut work = Work::elementwise(types, tile_cycles, grid);
        let is_slow = matches!(
            self.function.timed_as(),
            Some(Activation::Silu | Activation::Sigmoid | Activation::Gelu)
        );
        work.reads.iter_mut().chain(&mut work.writes).for_each(|own| own.in_step = is_slow);
        Some(work.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(Regime::elementwise(types, [self.function]))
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
