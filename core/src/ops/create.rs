//! `ttnn.zeros`, `ones`, `full` and `arange`. The host makes the values and uploads them, so no
//! kernel runs and no trace can hold the call.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Argument, Call, Exact, Held, Inputs, Matrix, Operation, Regime, Roles, Scalar, Signature, Takes,
};
use crate::hardware::rule::require;
use crate::hardware::{Card, DType, Grid, Spec, l1, layout};
use crate::tensix::formats;
use crate::tensor::Tensor;

pub type Zeros = Create<Constant<0>>;
pub type Ones = Create<Constant<1>>;
pub type Full = Create<Filling>;
pub type Arange = Create<Counting>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Create<C> {
    #[serde(flatten)]
    pub contents: C,
    #[serde(default)]
    pub dtype: DType,
    #[serde(default)]
    pub row_major: bool,
}

pub trait NewValues {
    const NAME: &str;

    /// The keys that make a tensor of as many values as `x`.
    fn like(x: &Spec) -> Value {
        json!({"shape": x.shape})
    }

    fn shape(&self) -> Result<Vec<usize>>;

    fn value(&self, index: usize) -> f64;

    /// The positional arguments.
    fn arguments(&self) -> Vec<Argument>;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Constant<const VALUE: u8> {
    pub shape: Vec<usize>,
}

impl<const VALUE: u8> NewValues for Constant<VALUE> {
    const NAME: &str = if VALUE == 0 { "zeros" } else { "ones" };

    fn shape(&self) -> Result<Vec<usize>> {
        Ok(self.shape.clone())
    }

    fn value(&self, _: usize) -> f64 {
        VALUE.into()
    }

    fn arguments(&self) -> Vec<Argument> {
        vec![self.shape.clone().into()]
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Filling {
    pub shape: Vec<usize>,
    pub value: Scalar,
}

impl NewValues for Filling {
    const NAME: &str = "full";

    fn shape(&self) -> Result<Vec<usize>> {
        Ok(self.shape.clone())
    }

    fn value(&self, _: usize) -> f64 {
        self.value.0
    }

    fn arguments(&self) -> Vec<Argument> {
        vec![self.shape.clone().into(), self.value.0.into()]
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Counting {
    #[serde(default)]
    pub start: i32,
    pub end: i32,
    #[serde(default = "one")]
    pub step: i32,
}

fn one() -> i32 {
    1
}

impl NewValues for Counting {
    const NAME: &str = "arange";

    fn like(x: &Spec) -> Value {
        json!({"end": x.values()})
    }

    fn shape(&self) -> Result<Vec<usize>> {
        let Self { start, end, step } = *self;
        ensure!(
            step != 0 && end.cmp(&start) == step.cmp(&0),
            "steps of {step} do not lead from {start} to {end}"
        );
        Ok(vec![start.abs_diff(end).div_ceil(step.unsigned_abs()) as usize])
    }

    fn value(&self, index: usize) -> f64 {
        f64::from(self.start) + index as f64 * f64::from(self.step)
    }

    fn arguments(&self) -> Vec<Argument> {
        [self.start, self.end, self.step].map(Argument::from).into()
    }
}

impl<C: NewValues> Operation for Create<C> {
    fn name(&self) -> &'static str {
        C::NAME
    }

    fn defaults(x: &Spec) -> Value {
        let mut keys = C::like(x);
        keys["dtype"] = json!(x.format);
        keys
    }

    fn roles(&self) -> Roles {
        Roles { required: &[], optional: &[] }
    }

    fn takes(&self) -> Takes {
        Takes { integers: true, ..Takes::PLAIN }
    }

    fn outputs(&self, _: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (spec, dtype) = (Spec::new(self.contents.shape()?, self.dtype), self.dtype);
        Spec::check_shape(&spec.shape)?;
        ensure!(!(self.row_major && dtype.is_block()), "{dtype} lies only in tiles");
        let ends = [0, spec.values() - 1].map(|index| self.contents.value(index));
        ends.into_iter().try_for_each(|value| formats::check_integer(value, dtype))?;
        Ok(vec![Spec { row_major: self.row_major, ..spec }])
    }

    /// The input after the last tensor is the device.
    fn call(&self, types: &Signature, _: Grid) -> Call {
        let call = self.contents.arguments().into_iter().fold(Call::new(C::NAME), Call::arg);
        let call = call.with("dtype", self.dtype).with("layout", layout(self.row_major));
        types.placing(call.with("device", Argument::Input(0)))
    }

    fn check(&self, _: &Signature, _: Grid) -> Result<u64, String> {
        require!(C::NAME != Counting::NAME || !self.dtype.is_block(), "it gives no {}", self.dtype);
        l1::buffers_end(0)
    }

    fn predict_us(&self, _: &Signature, _: Grid, _: &Card) -> Option<f64> {
        Some(0.0)
    }

    fn regime(&self, _: &Signature, _: Grid) -> Option<Regime> {
        None
    }

    fn emulate(&self, types: &Signature, _: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let out = &types.outputs[0];
        let values = (0..out.values()).map(|index| self.contents.value(index) as f32);
        Ok(vec![formats::upload(&Tensor::new(out.shape.clone(), values.collect())?, self.dtype)])
    }

    fn reference(&self, types: &Signature, _: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let size = types.outputs[0].stacked();
        Ok(vec![Matrix::from_shape_fn(size, |(row, col)| self.contents.value(row * size.1 + col))])
    }

    fn backward(&self, _: &Signature, _: &Inputs<Exact>, _: &[Matrix]) -> Result<Vec<Matrix>> {
        Ok(Vec::new())
    }
}
