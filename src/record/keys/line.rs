//! The keys and results of `run`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hardware::{ComputeConfig, DType, Fidelity, Matmul};
use crate::record::Keys;

/// A place in the user's code.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SourceLine {
    /// This is relative to the folder of the run, if it lies there.
    pub file: String,
    pub line: usize,
    pub function: String,
    /// This is the text of the lines that the call stands on.
    pub source: String,
}

/// A row is one operation on one line. Its errors are the worst, and its time the sum, of all calls.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LineKeys {
    #[serde(flatten)]
    pub place: SourceLine,
    pub operation: String,
    pub calls: usize,
    /// Every call gave the bits that a card would give for the same inputs.
    pub exact: bool,
    /// This says why one may not have.
    pub inexact: Option<String>,
    /// This is the error against an f64 run of the whole program.
    pub accumulated_rel_l2: Option<f64>,
    /// This is the form that takes the most time, with the peak L1 of them all.
    #[serde(flatten)]
    pub main: CallForm,
    pub forms: Vec<CountedForm>,
    pub traps: Vec<String>,
    /// The rows with these indices read its results.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read_by: Vec<usize>,
}

impl LineKeys {
    pub fn new(place: &SourceLine, operation: &str) -> Self {
        Self { place: place.clone(), operation: operation.into(), exact: true, ..Self::default() }
    }
}

/// A form is a call's tensors and settings, as ttnn resolved them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CallForm {
    pub inputs: Vec<ShownTensor>,
    pub outputs: Vec<ShownTensor>,
    pub fidelity: Option<Fidelity>,
    pub fp32_acc: Option<bool>,
    pub packer_l1_acc: Option<bool>,
    pub math_approx_mode: Option<bool>,
    pub config: Value,
    /// These are the device operations that ttnn launches for the call.
    pub kernels: Vec<String>,
    /// This is the predicted time of one call's kernels.
    pub call_us: Option<f64>,
    pub extrapolated: Option<String>,
    /// The call's buffers and all tensors together hold this much of a core's L1.
    pub l1_bytes: u64,
    pub l1_tensor_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matmul: Option<Matmul>,
    /// Any other call that is one operation has this for `advise`: the operation, and its tensors' types.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub call: Value,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CountedForm {
    pub calls: usize,
    #[serde(flatten)]
    pub form: CallForm,
}

impl CountedForm {
    pub fn total_us(&self) -> f64 {
        self.calls as f64 * self.form.call_us.unwrap_or(0.0)
    }
}

/// A program's tensor may have any dtype and placement that ttnn has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ShownTensor {
    pub shape: Vec<usize>,
    pub dtype: String,
    pub layout: String,
    pub memory: String,
}

impl Keys for LineKeys {
    fn source_line(&self) -> Option<&SourceLine> {
        Some(&self.place)
    }

    fn precision(&self) -> Option<(DType, ComputeConfig)> {
        self.forms.first()?.form.matmul.map(|case| (case.w_dtype, case.compute))
    }

    fn is_extrapolated(&self) -> bool {
        self.main.extrapolated.is_some()
    }

    fn caution(&self) -> Option<String> {
        let inexact = self.inexact.iter().map(|why| format!("not exact: {why}"));
        let traps = self.traps.iter().map(|trap| format!("trap: {trap}"));
        inexact.chain(traps).reduce(|all, next| format!("{all}; {next}"))
    }

    fn losses(&self) -> Vec<(String, f64)> {
        Vec::from_iter(self.accumulated_rel_l2.map(|error| ("accumulated_rel_l2".into(), error)))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProgramResults {
    /// Every call was emulated exactly.
    pub exact: bool,
    /// This says how the program ended, if it did not end well.
    pub failure: Option<String>,
    pub calls: usize,
    /// This is the sum over all calls that have a prediction.
    pub predicted_us: f64,
    pub unpredicted_calls: usize,
    pub first_inexact: Option<Event>,
    pub first_non_finite: Option<Event>,
    /// This is the call at which the run ended the program.
    pub stopped: Option<Event>,
    /// A device's values were held against the emulator's for this many results.
    pub compared_results: usize,
    pub first_difference: Option<Event>,
    /// In a long run, each point is the worst of its neighbours.
    pub error_along_calls: Vec<Moment>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Event {
    pub file: String,
    pub line: usize,
    pub operation: String,
    /// The program had made this many calls by then.
    pub call: usize,
    pub what: String,
}

impl std::fmt::Display for Event {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} at {}:{}: {}", self.operation, self.file, self.line, self.what)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Moment {
    pub call: usize,
    /// This is the `index` of the call's row.
    pub row: usize,
    pub rel_l2: Option<f64>,
    pub accumulated_rel_l2: f64,
}
