//! The keys and results of `run`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hardware::{ComputeConfig, DType, Fidelity, Matmul};
use crate::record::Keys;
use crate::record::words::joined;

/// A place in the user's code.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SourceLine {
    /// The file that holds the call, relative to the folder of the run if it lies there.
    pub file: String,
    /// The call's line, which is the innermost one outside ttnn.
    pub line: usize,
    /// The function that holds the call.
    pub function: String,
    /// The text of the lines that the call stands on.
    pub source: String,
}

/// A row is one operation on one line. Its errors are the worst, and its time the sum, of all calls.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LineKeys {
    #[serde(flatten)]
    pub place: SourceLine,
    /// ttnn's name for the operation.
    pub operation: String,
    /// How often the operation ran on this line.
    pub calls: usize,
    /// Whether every call gave the bits that a card would give for the same inputs.
    pub exact: bool,
    /// Why a call may not have been exact.
    pub inexact: Option<String>,
    /// The error against an f64 run of the whole program, from the values that it gave to ttnn
    /// before any rounding.
    pub accumulated_rel_l2: Option<f64>,
    /// The form that takes the most time, with the peak L1 of them all.
    #[serde(flatten)]
    pub main: CallForm,
    /// Up to 32 distinct forms of the line's calls. The row's own tensors and settings are those of
    /// the form that takes most time.
    pub forms: Vec<CountedForm>,
    /// What ttnn did without saying so.
    pub traps: Vec<String>,
    /// The indices of the rows that read this one's results.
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
    /// The tensors that the call reads.
    pub inputs: Vec<ShownTensor>,
    /// The tensors that the call gives.
    pub outputs: Vec<ShownTensor>,
    /// The math fidelity, as ttnn resolved it.
    pub fidelity: Option<Fidelity>,
    /// Whether sums are accumulated in 32 bits, as ttnn resolved it.
    pub fp32_acc: Option<bool>,
    pub packer_l1_acc: Option<bool>,
    pub math_approx_mode: Option<bool>,
    /// The program config, as ttnn resolved it.
    pub config: Value,
    /// The device operations that ttnn launches for the call.
    pub kernels: Vec<String>,
    /// The predicted time of one call's kernels.
    pub call_us: Option<f64>,
    /// How the call lies outside the data that the timing model was fitted to.
    pub extrapolated: Option<String>,
    /// The peak use of a core's L1, by the call's buffers and all tensors together.
    pub l1_bytes: u64,
    /// The tensors' part of `l1_bytes`.
    pub l1_tensor_bytes: u64,
    /// A matmul's whole case, as `predict` takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matmul: Option<Matmul>,
    /// For `advise`, the operation and the tensors' types of any other call that is one operation.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub call: Value,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CountedForm {
    /// How many of the line's calls have this form.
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
        joined(inexact.chain(traps), "; ")
    }

    fn losses(&self) -> Vec<(String, f64)> {
        Vec::from_iter(self.accumulated_rel_l2.map(|error| ("accumulated_rel_l2".into(), error)))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProgramResults {
    /// Whether every call was emulated exactly.
    pub exact: bool,
    /// How the program ended, if it did not end well.
    pub failure: Option<String>,
    /// The number of ttnn calls.
    pub calls: usize,
    /// The predicted time of all the calls that have a prediction.
    pub predicted_us: f64,
    /// The number of calls that have none.
    pub unpredicted_calls: usize,
    /// The first call that could not be emulated exactly.
    pub first_inexact: Option<Event>,
    /// The first call that gave a NaN or an infinity.
    pub first_non_finite: Option<Event>,
    /// The call at which the run ended the program.
    pub stopped: Option<Event>,
    /// How many of a device's results were compared with the emulator's.
    pub compared_results: usize,
    /// The first call whose result on the device differs from the emulator's.
    pub first_difference: Option<Event>,
    /// The error as the program goes on. In a long run, each point is the worst of its neighbours.
    pub error_along_calls: Vec<Moment>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Event {
    pub file: String,
    pub line: usize,
    pub operation: String,
    /// How many calls the program had made by then.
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
    /// The `index` of the call's row.
    pub row: usize,
    pub rel_l2: Option<f64>,
    pub accumulated_rel_l2: f64,
}
