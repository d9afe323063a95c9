//! What a workload says about each of its cases.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TileSample;
use crate::graph::{Graph, Program};
use crate::metrics::{Figure, ReferenceValue};
use crate::record::{AfterTiming, AnyKeys, Keys, Row};
use crate::tensor::Tensor;
use crate::workload::Conditions;

/// Cases whose rows have the same `shape` share their tensors and their reference.
pub trait GraphCase {
    type Keys: Keys + Clone + Serialize + DeserializeOwned + Into<AnyKeys> + AsMut<AfterTiming>;
    /// The reference is held in this type.
    type Exact: ReferenceValue;

    /// This says whether each case runs twice, and must give the same bits.
    const IS_REPEATED: bool = false;

    /// Returns the row with its keys and `predicted_us`. It is `illegal` if ttnn would refuse it.
    fn planned(&self, conditions: &Conditions) -> Result<Row<Self::Keys>>;

    /// Returns about the most bytes that the host holds while one shape's `cases` run.
    fn peak_bytes(cases: &[&Self], conditions: &Conditions) -> Result<usize>;

    /// Returns the calls of the part that is computed, which on the emulator may be a sample.
    fn program(&self, conditions: &Conditions) -> Result<Program>;

    /// Returns the values of one of that program's inputs.
    fn tensor(&self, input: usize, conditions: &Conditions) -> Result<Arc<Tensor>>;

    /// Says where that part lies, if the case is a product.
    fn sample(&self, _: &Conditions) -> Option<TileSample> {
        None
    }

    /// Returns the output of a baseline, which the host computes in place of the backend.
    fn on_host(&self, _: &Graph) -> Option<Tensor> {
        None
    }

    fn reference(&self, graph: &Graph, conditions: &Conditions) -> Result<Vec<Self::Exact>>;

    /// Returns the outputs as one tensor, in the order of the reference.
    fn comparable<'a>(&self, outputs: &'a [Tensor]) -> Result<Cow<'a, Tensor>> {
        let [output] = outputs else { bail!("expected one output, but got {}", outputs.len()) };
        Ok(Cow::Borrowed(output))
    }

    /// Returns a measure of error that only this workload has.
    fn own_figure(_output: &[f32], _reference: &[Self::Exact]) -> Option<Figure> {
        None
    }

    fn record(&self, keys: &mut Self::Keys, found: CaseFindings, conditions: &Conditions);

    /// Fills in what follows from the row's times. A share of peak assumes `clock_mhz`.
    fn derive_rates(&self, _row: &mut Row<Self::Keys>, _clock_mhz: f64) {}
}

/// A run finds these beside the figures that every row has.
pub struct CaseFindings {
    pub is_scored: bool,
    pub own_figure: Option<f64>,
    pub zero_reference: bool,
    pub repeatable: Option<bool>,
}
