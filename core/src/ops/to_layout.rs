//! `ttnn.to_layout`: the same values in rows instead of tiles, or the other way.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Call, Exact, Held, Inputs, Matrix, Operation, Regime, Signature, Takes, Work};
use crate::hardware::{Card, DType, Grid, Spec, layout};
use crate::tensix::formats;
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToLayout {
    pub row_major: bool,
    /// Without this, the dtype stays, except that a block format leaves its tiles as bf16.
    #[serde(default)]
    pub dtype: Option<DType>,
}

impl Operation for ToLayout {
    fn name(&self) -> &'static str {
        "to_layout"
    }

    fn takes(&self) -> Takes {
        Takes { shards: false, rows: true, integers: true }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let own = inputs[0].format;
        let usual = if self.row_major && own.is_block() { DType::Bf16 } else { own };
        let format = self.dtype.unwrap_or(usual);
        ensure!(
            !self.row_major || format == usual,
            "a tensor of {own} leaves its tiles as {usual}"
        );
        ensure!(
            format == own || !(own.is_integer() || format.is_integer()),
            "integers keep their dtype"
        );
        Ok(vec![Spec { row_major: self.row_major, format, ..inputs[0].clone() }])
    }

    fn call(&self, _: &Signature, _: Grid) -> Call {
        let dtype = self.dtype.filter(|_| !self.row_major);
        Call::on("to_layout", 1).arg(layout(self.row_major)).with_some("dtype", dtype)
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (x, out) = (&types.inputs[0], &types.outputs[0]);
        let work = match x.row_major == out.row_major {
            true if x.format == out.format => return Some(0.0),
            true => Work::elementwise(types, card.op_timing.function_cycles(), grid),
            false => Work::relayout(x, out, grid, card),
        };
        Some(work.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let (x, out) = (&types.inputs[0], &types.outputs[0]);
        match x.row_major == out.row_major {
            true => (x.format != out.format).then(|| Regime::elementwise(types, [])),
            false => Some(Regime::of("change of layout", types)),
        }
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        if self.row_major {
            types.refuse_bfp4()?;
        }
        types.streaming_buffers_end()
    }

    fn knows_l1(&self, _: &Signature) -> bool {
        false
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let format = types.outputs[0].format;
        let x = Tensor::clone(&inputs[0]).with_padding(Vec::new());
        Ok(vec![match types.inputs[0].format {
            from if from == format || self.row_major => x,
            DType::Fp32 => formats::packed(&x, format),
            from => formats::typecast(&x, from, format),
        }])
    }

    fn reference(&self, _: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        Ok(vec![inputs[0].matrix().into_owned()])
    }

    fn backward(&self, _: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        Ok(at.to_vec())
    }
}
