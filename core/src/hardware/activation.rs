//! The functions of one value, and ttnn's names for them.

use anyhow::{Result, ensure};

use crate::named_enum;

named_enum! {
    /// A function of one value, which ttnn runs alone or fuses into another operation.
    pub enum Activation as "activation" {
        Relu = "relu",
        Silu = "silu",
        Gelu = "gelu",
        GeluApprox = "gelu_approx",
        GeluTanh = "gelu_tanh",
        Sigmoid = "sigmoid",
        SigmoidApprox = "sigmoid_approx",
        SigmoidFastExp = "sigmoid_fast_exp",
        Tanh = "tanh",
        Exp = "exp",
        ExpApprox = "exp_approx",
        Sqrt = "sqrt",
        SqrtApprox = "sqrt_approx",
        Rsqrt = "rsqrt",
        RsqrtApprox = "rsqrt_approx",
        Reciprocal = "reciprocal",
        Square = "square",
        /// `ttnn.pow` with these exponents, which rounds otherwise than `square`.
        Pow2 = "pow2",
        Pow3 = "pow3",
        Neg = "neg",
        Abs = "abs",
    }
}

impl Activation {
    /// ReLU, SiLU and the GELUs, which are x times a gate. Only their times were measured.
    pub fn is_gate(self) -> bool {
        matches!(self, Self::Relu | Self::Silu | Self::Gelu | Self::GeluApprox | Self::GeluTanh)
    }

    pub fn check_fusable(self) -> Result<()> {
        ensure!(
            self != Self::SigmoidFastExp,
            "ttnn cannot fuse {self}, which is a chain of functions"
        );
        Ok(())
    }

    /// Its `UnaryOpType`, and the parameters that choose its mode, when another operation applies it.
    pub fn ttnn_unary(self) -> (String, &'static [f64]) {
        let (name, parameters): (_, &[f64]) = match self {
            Self::Gelu => ("gelu", &[0.0]),
            Self::GeluApprox => ("gelu", &[1.0]),
            Self::SigmoidApprox => ("sigmoid", &[4.0, 1.0]),
            Self::ExpApprox => ("exp", &[1.0]),
            Self::SqrtApprox => ("sqrt", &[1.0]),
            Self::RsqrtApprox => ("rsqrt", &[1.0]),
            Self::Reciprocal => ("recip", &[]),
            Self::Pow2 => ("power_iterative", &[2.0]),
            Self::Pow3 => ("power_iterative", &[3.0]),
            _ => (self.name(), &[]),
        };
        (name.to_uppercase(), parameters)
    }
}
