//! `ttnn.typecast`: the packer's conversion, which rounds otherwise than the host's.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Call, Exact, Held, Inputs, Matrix, Operation, Regime, Signature, Takes, mapped};
use crate::hardware::{DType, Grid, Spec};
use crate::tensix::formats;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Typecast {
    pub dtype: DType,
}

impl Operation for Typecast {
    fn name(&self) -> &'static str {
        "typecast"
    }

    fn takes(&self) -> Takes {
        Takes::ALL
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        Ok(vec![Spec { format: self.dtype, ..inputs[0].clone() }])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        types.placing(Call::on("typecast", 1).arg(self.dtype))
    }

    fn knows_l1(&self, types: &Signature) -> bool {
        types.is_plain()
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(Regime::elementwise(types, []))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let (from, to) = (types.inputs[0].format, self.dtype);
        let has_integers = from.is_integer() || to.is_integer();
        (has_integers && (from.is_block() || to.is_block()))
            .then(|| format!("a cast from {from} to {to}"))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let cast = formats::typecast(&inputs[0], types.inputs[0].format, self.dtype);
        if self.dtype.is_integer() {
            let check = |&value: &f32| formats::check_integer(value.into(), self.dtype);
            cast.data().iter().try_for_each(check)?;
        }
        Ok(vec![cast])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let x = inputs[0].matrix().into_owned();
        Ok(vec![if self.dtype.is_integer() { mapped(x, f64::trunc) } else { x }])
    }

    fn backward(&self, _: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        Ok(at.to_vec())
    }
}
